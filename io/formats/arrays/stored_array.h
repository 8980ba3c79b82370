#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "io/formats/arrays/filter.h"
#include "io/formats/arrays/packing.h"
#include "runtime/base/shape.h"

namespace tutti::io {

inline constexpr std::size_t kMostAxes = 32;
inline constexpr std::int64_t kLargestChunkBytes = std::int64_t{1} << 31;

// The bytes of one element of a dataset. The values of an array type lie side by side from `offset` on.
struct Record {
  Scalar scalar;
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
};

// The element of a ragged dataset, at any alignment: `length` items side by side.
struct RaggedRow {
  std::size_t length;
  const std::byte* items;
};

// Where a Zarr array's chunks are, and what is left to do once their filters are undone.
struct ZarrLayout {
  enum class Text : std::uint8_t { as_stored, utf32, counted };

  std::string folder;      // with a closing slash
  std::string key_prefix;  // the rest of a chunk's path, up to its first index
  char separator = '.';
  Shape shard;  // empty if each chunk has a file of its own
  bool index_is_first = false;
  bool index_has_checksum = false;
  bool index_is_swapped = false;
  Shape order;  // of the axes in a stored chunk; empty for C's
  Text text = Text::as_stored;
  std::string fill;  // the record, or the counted text, all over a chunk that was left out
  std::chrono::system_clock::time_point described_at;  // a chunk that was written later is refused
};

// All that reading a dataset needs, as plain values: it holds no file open.
struct StoredArray {
  enum class Access : std::uint8_t {
    by_address,  // not chunked, so no library is needed
    raw_chunks,  // fetched by HDF5, and decoded outside its lock
    library,     // through HDF5, one thread at a time
    zarr
  };

  std::string file;  // or a Zarr store's folder
  std::string name;
  std::string member;          // of a compound type
  std::uint64_t identity = 0;  // equal for all paths and links to one dataset; 0 if it cannot be told
  std::uint64_t stamp = 0;     // if not 0, that of the file described, and a reader refuses any other
  Shape shape;
  Shape extent;       // the dataset's, which is less than `shape` where a netCDF variable lacks records
  Shape inner_shape;  // of an array type, whose axes follow the dataset's; if it is ragged, of each item
  Shape chunk;        // the least that can be decoded; empty if it is not chunked
  Access access = Access::library;
  bool is_virtual = false;
  bool may_have_holes = false;   // places that were never written, and for which the writer chose no value
  bool ends_in_letters = false;  // the last axis spells one text, as long as `record.scalar` says
  std::int64_t item_bytes = 0;   // if not 0, each record is a RaggedRow, whose items hold values of `record.scalar`
  std::int64_t address = 0;
  std::int64_t row_stride = 0;  // along the first axis, where netCDF-3 puts other variables between the rows; else 0
  std::vector<Filter> filters;
  ZarrLayout zarr;
  Record record;
  Packing packing;
  std::vector<double> enum_values;  // ascending
  std::vector<std::string> enum_names;
  std::vector<std::string> dimensions;  // the names of the axes, by netCDF or xarray; else none

  // "'train.h5', dataset 'images'"
  [[nodiscard]] std::string label() const;
  [[nodiscard]] bool is_ragged() const { return item_bytes > 0; }
  [[nodiscard]] std::int64_t chunk_bytes() const {
    return chunk.empty() && access != Access::zarr ? 0 : element_count(chunk) * record.bytes;
  }

  // Empty if it is missing.
  [[nodiscard]] std::string_view text(const std::byte* place) const {
    return packing.masked(text_at(record.scalar, place));
  }

  // Calls `visit` with each member, which is trivially copyable, a string, or a vector of those.
  template <class Visit>
  void for_each_member(Visit visit) {
    // Bindings of all members, so that a new one cannot be forgotten.
    auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, layout, r, meaning, s, t, u] = *this;
    auto& [za, zb, zc, zd, ze, zf, zg, zh, zi, zj, zk] = layout;
    auto& [pa, pb, pc, pd, pe, pf] = meaning;
    [&](auto&... members) { (visit(members), ...); }(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, za,
                                                     zb, zc, zd, ze, zf, zg, zh, zi, zj, zk, pa, pb, pc, pd, pe, pf);
  }
};

// For those who fill one in. Rejects more values or larger chunks than Tutti reads.
void check_shape(const StoredArray& array);
void check_chunk(const StoredArray& array, std::int64_t record_bytes);

// Takes the last axis of netCDF's `char` for the letters of texts. An only axis counts samples, unless the array
// `holds_one_sample`.
void spell_last_axis(StoredArray& array, bool holds_one_sample);

}  // namespace tutti::io
