#pragma once

#include <string>

// All give text that is safe for a terminal.
namespace tutti::io {

// A table of the file's datasets, warnings, and a `data:` section to paste.
std::string inspection_report(const std::string& path);

// That section alone.
std::string suggested_data_section(const std::string& path);

// The line of that section that makes the file the validation set.
std::string validation_key(const std::string& path);

}  // namespace tutti::io
