#pragma once

#include <cstdint>

#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// Equal on one node for all the paths and links that lead to one dataset, and not for a copy. 0 if it cannot be told.
// Needs a Lock.
std::uint64_t identity_of(const Handle& dataset);

}  // namespace tutti::io::hdf5
