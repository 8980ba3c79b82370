#pragma once

#include <string>

#include "io/formats/yaml/value.h"

namespace tutti {

// Expands aliases and merges, and rejects repeated keys. A `run.yaml` may have any size, since it holds what training
// measured.
Value read_yaml_file(const std::string& path);

// For a text that is not in a file: all its values get the same `where`.
Value parse_yaml_value(const std::string& text, const std::string& where);

std::string to_yaml(const Value& value);

}  // namespace tutti
