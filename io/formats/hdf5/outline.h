#pragma once

#include "io/formats/arrays/outline.h"
#include "io/formats/hdf5/library.h"

namespace tutti::io::hdf5 {

// Needs a Lock.
Outline outline_of(const Handle& dataset);

}  // namespace tutti::io::hdf5
