#pragma once

#include <memory>

#include "io/formats/arrays/array_file.h"

namespace tutti::io::hdf5 {

// Rejects anything but a whole HDF5 file, and names the formats that it knows.
std::unique_ptr<ArrayFile> open_arrays(const std::string& path);

}  // namespace tutti::io::hdf5
