#pragma once

#include <string>

#include "io/formats/yaml/value.h"

namespace tutti {

// Calls enter(path, value), and if that gives true, goes on with each child. Paths read "model.0.linear".
template <class Enter>
void walk(const Value& value, const std::string& path, const Enter& enter) {
  if (!enter(path, value)) return;
  const std::string prefix = path.empty() ? "" : path + ".";
  for (std::size_t index = 0; const Value& child : value.children) {
    walk(child, prefix + (value.kind == Value::Kind::map ? child.key : std::to_string(index++)), enter);
  }
}

}  // namespace tutti
