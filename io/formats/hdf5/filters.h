#pragma once

#include <span>
#include <string>

#include "io/formats/arrays/filter.h"

// HDF5 filters that many files use and the library does not bring along.
namespace tutti::io::hdf5 {

inline constexpr int kLzfFilter = 32000;
inline constexpr int kZstdFilter = 32015;

// Its codec is `other` if only the library can undo it.
Filter filter_of(int id, std::span<const unsigned> parameters);

// "gzip", or else "filter 32017".
std::string name_of_filter(int id);

// Lock does this on first use.
void register_filters();

}  // namespace tutti::io::hdf5
