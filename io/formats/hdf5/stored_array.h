#pragma once

#include <string>
#include <vector>

#include "io/formats/hdf5/chunk_decoder.h"
#include "io/formats/hdf5/library.h"
#include "io/formats/hdf5/netcdf.h"
#include "io/formats/hdf5/packing.h"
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
  Shape extent;       // the dataset's, which is less than `shape` where a netCDF variable lacks records
  Shape inner_shape;  // of an array type, whose axes follow the dataset's
  Shape chunk;        // empty if it is not chunked
  Access access = Access::library;
  bool is_virtual = false;
  bool may_have_holes = false;   // places that were never written, and for which the writer chose no value
  bool ends_in_letters = false;  // the last axis spells one text, as long as `record.scalar` says
  std::int64_t address = 0;
  std::vector<Filter> filters;
  Record record;
  Packing packing;
  std::vector<double> enum_values;  // ascending
  std::vector<std::string> enum_names;
  std::vector<std::string> dimensions;  // netCDF's names of the axes

  // "'train.h5', dataset 'images'"
  [[nodiscard]] std::string label() const;
  [[nodiscard]] std::int64_t chunk_bytes() const { return chunk.empty() ? 0 : element_count(chunk) * record.bytes; }

  // Empty if it is missing.
  [[nodiscard]] std::string_view text(const std::byte* place) const {
    return packing.masked(text_at(record.scalar, place));
  }
};

// These need a Lock.

// Rejects a missing one, with the names that the file has.
Handle open_dataset(const Handle& file, const std::string& path, const std::string& name);

// Rejects what cannot be read as numbers or text. `dimensions` are those of its file. Unless it `holds_one_sample`, its
// only axis counts samples, and never letters.
StoredArray describe(const Handle& dataset, const std::string& path, const std::string& name, const std::string& member,
                     Dimensions& dimensions, bool holds_one_sample);

// The groups whose paths match a pattern such as "runs/*", in no order.
std::vector<std::string> find_groups(const Handle& file, const std::string& pattern);

}  // namespace tutti::io::hdf5
