#pragma once

#include <string>

#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// Rejects a dataset with a filter that cannot be decoded, or a virtual one with a missing source, which HDF5 would read
// as zeros.
void check_storage(const Handle& dataset, const std::string& label);

// Whether its writer said what the places that were never written hold. In netCDF they are always missing.
bool has_chosen_fill(const Handle& dataset);

// Whether some of it was never written, and has no chosen fill. This goes through all its chunks.
bool has_holes(const Handle& dataset);

}  // namespace tutti::io::hdf5
