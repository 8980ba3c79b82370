#pragma once

#include <optional>

#include "io/formats/arrays/box.h"
#include "io/formats/arrays/plain_file.h"
#include "io/formats/codecs/chunk_decoder.h"
#include "io/formats/hdf5/dataset_reader.h"
#include "io/formats/zarr/chunk_reader.h"

namespace tutti::io {

struct ReadCost {
  double read_seconds = 0;
  double decode_seconds = 0;
  std::int64_t chunks = 0;  // decoded outside HDF5
};

// Reads boxes out of any number of arrays of any format, with one file open at a time. Each thread needs its own.
class ArrayReader {
 public:
  ArrayReader() = default;
  ~ArrayReader() { release_pointers(); }
  ArrayReader(const ArrayReader&) = delete;
  ArrayReader& operator=(const ArrayReader&) = delete;

  // After this, reading boxes and chunks of numbers up to these sizes allocates nothing, unless they have holes.
  void reserve(std::size_t box_bytes, std::size_t chunk_bytes);

  // The values last until the next read, and `array` must too. Messages name the rows along `row_axis`.
  Values read(const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis);

  // Since the last call.
  ReadCost take_cost() { return std::exchange(cost_, {}); }

 private:
  void open(const StoredArray& array);
  void close();
  void read_by_address(const Box& box, std::byte* destination);
  void read_interleaved(const Box& box, std::byte* destination);
  Values read_chunks(const Box& box);
  void load_chunk(const Box& chunk, const Box& in_memory);
  void load_hdf5_chunk(const Box& chunk, const Box& in_memory);
  void load_zarr_chunk(const Box& chunk);
  void find_holes(const Box& box);
  void mark_hole(const Box& hole, const Box& in_memory);
  Values finish(const std::byte* memory, const Box& in_memory);
  void release_pointers();
  [[noreturn]] void unreadable(const Box& box, std::string_view cause) const;

  const StoredArray* array_ = nullptr;  // the one that is open
  std::optional<std::size_t> row_axis_;
  PlainFile plain_file_;
  hdf5::DatasetReader hdf5_;
  zarr::ChunkReader zarr_;
  ChunkDecoder decoder_;
  std::optional<Box> decoded_;  // the chunk that the decoder holds
  Scratch box_memory_;
  Scratch hole_marks_;
  Holes holes_;
  std::int64_t texts_ = 0;        // that HDF5 allocated, listed in box_memory_
  std::int64_t ragged_rows_ = 0;  // likewise
  ReadCost cost_;
};

}  // namespace tutti::io
