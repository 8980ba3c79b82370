#pragma once

#include <string>
#include <string_view>

#include "io/files/unicode.h"

namespace tutti::io {

// A header's cell, without the mark of a comment.
inline std::string column_name(std::string_view cell) {
  if (cell.size() > 1 && cell.starts_with('#')) cell.remove_prefix(1);
  return composed(trimmed(cell));
}

// Column names match whatever their case and their way of writing accents.
inline std::string column_key(std::string_view name) { return lower_case(column_name(name)); }

}  // namespace tutti::io
