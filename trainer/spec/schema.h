#pragma once

#include <string>

namespace tutti {

// A JSON Schema (draft 7) of run files. Where it cannot be sure, it allows.
std::string run_file_schema();

}  // namespace tutti
