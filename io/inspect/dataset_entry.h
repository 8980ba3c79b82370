#pragma once

#include "io/hdf5/library.h"
#include "io/inspect/catalog.h"

namespace tutti::io {

// All but the path and the values.
DatasetEntry describe_dataset(const hdf5::Handle& dataset);

// Adds to the entry's samples up to `most_values` of each variable, spread over the dataset. Takes the bytes that this
// decodes out of `budget`, and reads nothing once that is spent.
void sample_values(const hdf5::Handle& dataset, DatasetEntry& entry, std::int64_t most_values, double& budget);

// Empty if the object has no such attribute, or if it is not one text.
std::string text_attribute(const hdf5::Handle& object, const char* name);

}  // namespace tutti::io
