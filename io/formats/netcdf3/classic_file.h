#pragma once

#include <memory>

#include "io/formats/arrays/array_file.h"

// netCDF's classic, 64-bit offset and CDF-5 formats: a header, and then values at known addresses.
namespace tutti::io::netcdf3 {

bool has_signature(const std::string& path);

// Rejects a damaged header.
std::unique_ptr<ArrayFile> open_arrays(const std::string& path);

}  // namespace tutti::io::netcdf3
