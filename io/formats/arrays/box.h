#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "io/formats/arrays/stored_array.h"
#include "runtime/base/range.h"

namespace tutti::io {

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

Box whole(const StoredArray& array);

// Of a box whose records lie side by side.
Coordinates strides_of(const StoredArray& array, const Box& box);
std::int64_t bytes_of(const StoredArray& array, const Box& box);

// The one that holds the box's first corner. A chunk may reach beyond the array.
Box first_chunk_of(const StoredArray& array, const Box& box);

// Nothing if all of the box lies beyond the dataset's extent.
std::optional<Box> within_extent(const StoredArray& array, Box box);

// Calls move(offset in `from`, offset in `to`, bytes) for each unbroken run of what two dense boxes have in common.
template <class Move>
void for_each_common_run(const StoredArray& array, const Box& from, const Box& to, Move move) {
  const Coordinates from_strides = strides_of(array, from);
  const Coordinates to_strides = strides_of(array, to);
  Coordinates counts{};
  std::int64_t source = 0;
  std::int64_t target = 0;
  std::size_t outer = array.shape.size();
  for (std::size_t axis = 0; axis < outer; ++axis) {
    const std::int64_t begin = std::max(from[axis].begin, to[axis].begin);
    counts[axis] = std::min(from[axis].end, to[axis].end) - begin;
    source += (begin - from[axis].begin) * from_strides[axis];
    target += (begin - to[axis].begin) * to_strides[axis];
  }
  std::int64_t run = array.record.bytes;
  while (outer > 0 && from_strides[outer - 1] == run && to_strides[outer - 1] == run) run *= counts[--outer];

  Coordinates index{};
  for (std::size_t axis = 1; axis > 0;) {
    move(source, target, run);
    for (axis = outer; axis > 0 && ++index[axis - 1] == counts[axis - 1]; --axis) {
      index[axis - 1] = 0;
      source -= (counts[axis - 1] - 1) * from_strides[axis - 1];
      target -= (counts[axis - 1] - 1) * to_strides[axis - 1];
    }
    if (axis == 0) break;
    source += from_strides[axis - 1];
    target += to_strides[axis - 1];
  }
}

template <class Visit>
void for_each_chunk(const StoredArray& array, const Box& box, Visit visit) {
  const std::size_t axes = array.shape.size();
  const Box first = first_chunk_of(array, box);
  Box chunk = first;
  for (std::size_t axis = 1; axis > 0;) {
    visit(chunk);
    for (axis = axes; axis > 0 && chunk[axis - 1].end >= box[axis - 1].end; --axis) chunk[axis - 1] = first[axis - 1];
    if (axis > 0) chunk[axis - 1] = {chunk[axis - 1].end, chunk[axis - 1].end + array.chunk[axis - 1]};
  }
}

}  // namespace tutti::io
