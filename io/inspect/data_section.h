#pragma once

#include <string>

#include "io/inspect/pairing.h"

namespace tutti::io {

// The `data:` section of a run file for the file at `path`, with comments on the loss and the last layer.
std::string data_section(const std::string& path, const Catalog& catalog, const Pairing& pairing);

}  // namespace tutti::io
