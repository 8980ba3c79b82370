#pragma once

#include "io/formats/hdf5/netcdf.h"
#include "io/inspect/catalog.h"

namespace tutti::io {

// All but the values.
DatasetEntry describe_dataset(const hdf5::Handle& dataset, const std::string& path, hdf5::Dimensions& dimensions);

// Adds to the entry's samples up to `most_values` of each variable, spread over the dataset. Takes the bytes that this
// decodes out of `budget`, and reads nothing once that is spent.
void sample_values(const hdf5::Handle& dataset, DatasetEntry& entry, std::int64_t most_values, double& budget);

}  // namespace tutti::io
