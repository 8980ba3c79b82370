#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/formats/arrays/array_file.h"
#include "io/formats/hdf5/library.h"

// The sources of a virtual dataset. All of this needs a Lock.
namespace tutti::io::hdf5 {

// One mapping's source, open.
struct VirtualSource {
  std::string path;
  std::string name;
  Handle dataset;  // empty if the names are patterns, with which the dataset ends where the sources do
};

std::size_t count_mappings(const Handle& creation);

// Rejects a source that is missing or too small, which HDF5 would read as zeros.
VirtualSource open_source(const Handle& dataset, const Handle& creation, std::size_t mapping, const std::string& label);

// In order, if the dataset does nothing but join its sources along `axis`. They can then be read without it.
std::optional<std::vector<VirtualPiece>> pieces_along(const Handle& dataset, std::size_t axis,
                                                      const std::string& label);

}  // namespace tutti::io::hdf5
