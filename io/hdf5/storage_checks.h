#pragma once

#include <string>

#include "io/hdf5/library.h"

namespace tutti::io::hdf5 {

// Rejects a dataset with a filter that cannot be decoded, or a virtual one with a missing source, which HDF5 would read
// as zeros.
void check_storage(const Handle& dataset, const std::string& label);

}  // namespace tutti::io::hdf5
