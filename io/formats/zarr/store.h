#pragma once

#include <memory>

#include "io/formats/arrays/array_file.h"

// Zarr's versions 2 and 3 in a folder, with xarray's conventions.
namespace tutti::io::zarr {

// The folder of a group, or of one array, whose name is then "/". Rejects any other.
std::unique_ptr<ArrayFile> open_arrays(const std::string& path);

}  // namespace tutti::io::zarr
