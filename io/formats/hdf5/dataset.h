#pragma once

#include <string>

#include "io/formats/arrays/stored_array.h"
#include "io/formats/hdf5/library.h"
#include "io/formats/hdf5/netcdf.h"

// These need a Lock.
namespace tutti::io::hdf5 {

// Rejects a missing one, with the names that the file has.
Handle open_dataset(const Handle& file, const std::string& path, const std::string& name);

// Rejects what cannot be read as numbers or text. `dimensions` are those of its file. Unless it `holds_one_sample`, its
// only axis counts samples, and never letters.
StoredArray describe(const Handle& dataset, const std::string& path, const std::string& name, const std::string& member,
                     Dimensions& dimensions, bool holds_one_sample);

}  // namespace tutti::io::hdf5
