#pragma once

#include "io/formats/arrays/array_file.h"
#include "io/inspect/catalog.h"

namespace tutti::io {

// All but the values. It has no variable if the name is that of no dataset.
DatasetEntry describe_dataset(ArrayFile& file, const std::string& path);

// Adds the clock, if it is one.
void read_clock(ArrayFile& file, const std::string& path, DatasetEntry& entry);

// Adds to the entry's samples up to `most_values` of each variable, spread over the dataset. Takes the bytes that this
// decodes out of `budget`, and reads nothing once that is spent.
void sample_values(ArrayFile& file, const std::string& path, DatasetEntry& entry, std::int64_t most_values,
                   double& budget);

// A message about a dataset, with "it" in place of the file's and the dataset's names.
std::string without_label(std::string message, const ArrayFile& file, const std::string& path);

}  // namespace tutti::io
