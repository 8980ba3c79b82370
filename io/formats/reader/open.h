#pragma once

#include <memory>
#include <string>

#include "io/formats/arrays/array_file.h"

namespace tutti::io {

// HDF5 with netCDF-4, netCDF-3, or a Zarr store, going by the content. Rejects anything else.
std::unique_ptr<ArrayFile> open_array_file(const std::string& path);

}  // namespace tutti::io
