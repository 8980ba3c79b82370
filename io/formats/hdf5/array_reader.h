#pragma once

#include <array>
#include <cstdio>
#include <memory>
#include <optional>

#include "io/formats/hdf5/stored_array.h"
#include "runtime/base/range.h"

namespace tutti::io::hdf5 {

using Coordinates = std::array<std::int64_t, kMostAxes>;

// A range on each of a dataset's axes.
using Box = std::array<Range, kMostAxes>;

// Which of some values in memory were never written.
struct Holes {
  const std::byte* values = nullptr;
  const std::byte* marks = nullptr;  // laid out as the values are

  [[nodiscard]] bool has(const std::byte* value) const { return marks[value - values] != std::byte{}; }
};

// Values in memory. Strides are in bytes, for the dataset's axes and then those of an array type.
struct Values {
  const std::byte* first = nullptr;
  Coordinates strides{};
  const Holes* holes = nullptr;  // null if there is none
};

struct ReadCost {
  double read_seconds = 0;
  double decode_seconds = 0;
  std::int64_t chunks = 0;  // decoded outside HDF5
};

// Reads boxes out of any number of datasets, with one file open at a time. Each thread needs its own.
class ArrayReader {
 public:
  ArrayReader() = default;
  ~ArrayReader() { free_texts(); }
  ArrayReader(const ArrayReader&) = delete;
  ArrayReader& operator=(const ArrayReader&) = delete;

  // After this, reading boxes and chunks up to these sizes allocates nothing, unless they have holes.
  void reserve(std::size_t box_bytes, std::size_t chunk_bytes);

  // The values last until the next read, and `array` must too. Messages name the rows along `row_axis`.
  Values read(const StoredArray& array, const Box& box, std::optional<std::size_t> row_axis);

  // Since the last call.
  ReadCost take_cost() { return std::exchange(cost_, {}); }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void open(const StoredArray& array);
  void close();
  void read_by_address(const Box& box, std::byte* destination);
  void read_through_library(const Box& in_memory, std::byte* destination);
  Values read_chunks(const Box& box);
  void load_chunk(const Box& chunk, const Box& in_memory);
  void find_holes(const Box& box);
  void mark_hole(const Box& hole, const Box& in_memory);
  [[nodiscard]] std::size_t stored_bytes_of(const Box& chunk) const;
  Values finish(const std::byte* memory, const Box& in_memory);
  void free_texts();
  [[noreturn]] void unreadable(const Box& box, std::string_view cause) const;

  const StoredArray* array_ = nullptr;  // the one that is open
  std::optional<std::size_t> row_axis_;
  std::unique_ptr<std::FILE, Closer> plain_file_;
  Handle file_;
  Handle dataset_;
  Handle memory_type_;
  ChunkDecoder decoder_;
  std::optional<Box> decoded_;  // the chunk that the decoder holds
  Scratch box_memory_;
  Scratch hole_marks_;
  Holes holes_;
  std::int64_t texts_ = 0;  // strings that the library allocated, listed in box_memory_
  ReadCost cost_;
};

}  // namespace tutti::io::hdf5
