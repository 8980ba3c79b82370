#pragma once

// HDF5 filters that many files use and the library does not bring along.
namespace tutti::io::hdf5 {

inline constexpr int kLzfFilter = 32000;
inline constexpr int kZstdFilter = 32015;

// Lock does this on first use.
void register_filters();

}  // namespace tutti::io::hdf5
