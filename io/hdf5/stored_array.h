#pragma once

#include <string>
#include <vector>

#include "io/hdf5/chunk_decoder.h"
#include "io/hdf5/library.h"
#include "io/hdf5/scalar.h"
#include "runtime/base/shape.h"

namespace tutti::io::hdf5 {

inline constexpr std::size_t kMostAxes = 32;
inline constexpr std::int64_t kLargestChunkBytes = std::int64_t{1} << 31;

// The bytes of one element of a dataset. The values of an array type lie side by side from `offset` on.
struct Record {
  Scalar scalar;
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
};

// netCDF's conventions.
struct Packing {
  double scale = 1;
  double offset = 0;
  std::vector<double> missing_marks;  // as stored

  [[nodiscard]] bool is_plain() const { return scale == 1 && offset == 0 && missing_marks.empty(); }
};

// All that reading a dataset needs, as plain values: it holds no file open.
struct StoredArray {
  enum class Access : std::uint8_t {
    by_address,  // contiguous, so HDF5 is not needed
    raw_chunks,  // fetched by HDF5, and decoded outside its lock
    library
  };

  std::string file;
  std::string name;
  std::string member;  // of a compound type
  std::uint64_t identity = 0;
  Shape shape;
  Shape inner_shape;  // of an array type, whose axes follow the dataset's
  Shape chunk;        // empty if it is not chunked
  Access access = Access::library;
  bool is_virtual = false;
  std::int64_t address = 0;
  std::vector<Filter> filters;
  Record record;
  Packing packing;
  std::vector<double> enum_values;  // ascending
  std::vector<std::string> enum_names;

  // "'train.h5', dataset 'images'"
  [[nodiscard]] std::string label() const;
  [[nodiscard]] std::int64_t chunk_bytes() const { return chunk.empty() ? 0 : element_count(chunk) * record.bytes; }
};

// These need a Lock.

// Rejects a missing one, with the names that the file has.
Handle open_dataset(const Handle& file, const std::string& path, const std::string& name);

// Rejects what cannot be read as numbers or text.
StoredArray describe(const Handle& dataset, const std::string& path, const std::string& name,
                     const std::string& member);

// The groups whose paths match a pattern such as "runs/*", in no order.
std::vector<std::string> find_groups(const Handle& file, const std::string& pattern);

}  // namespace tutti::io::hdf5
