#pragma once

#include <string>
#include <vector>

#include "io/formats/arrays/attributes.h"
#include "io/formats/arrays/plain_file.h"
#include "io/formats/arrays/scalar.h"
#include "runtime/base/shape.h"

namespace tutti::io::netcdf3 {

struct Variable {
  std::string name;
  std::vector<std::string> dimensions;
  Shape shape;
  Attributes attributes;
  Scalar scalar;
  bool has_records = false;  // its first axis is the unlimited one, along which all such variables take turns
  std::int64_t address = 0;
  std::int64_t bytes = 0;  // of one record, or else of all
};

struct Header {
  std::vector<std::string> dimensions;
  Attributes attributes;
  std::vector<Variable> variables;
  std::int64_t record_bytes = 0;
  std::int64_t file_bytes = 0;
};

// Throws Unreadable.
Header read_header(const PlainFile& file);

}  // namespace tutti::io::netcdf3
