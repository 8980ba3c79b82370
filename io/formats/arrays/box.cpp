#include "io/formats/arrays/box.h"

namespace tutti::io {

Coordinates strides_of(const StoredArray& array, const Box& box) {
  Coordinates strides{};
  std::int64_t stride = array.record.bytes;
  for (std::size_t axis = array.shape.size(); axis-- > 0; stride *= box[axis].size()) strides[axis] = stride;
  stride = array.record.scalar.bytes;
  for (std::size_t axis = array.inner_shape.size(); axis-- > 0; stride *= array.inner_shape[axis]) {
    strides[array.shape.size() + axis] = stride;
  }
  return strides;
}

std::int64_t bytes_of(const StoredArray& array, const Box& box) {
  return array.shape.empty() ? array.record.bytes : strides_of(array, box)[0] * box[0].size();
}

Box whole(const StoredArray& array) {
  Box box;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) box[axis] = {0, array.shape[axis]};
  return box;
}

Box first_chunk_of(const StoredArray& array, const Box& box) {
  Box chunk;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const std::int64_t begin = box[axis].begin - box[axis].begin % array.chunk[axis];
    chunk[axis] = {begin, begin + array.chunk[axis]};
  }
  return chunk;
}

std::optional<Box> within_extent(const StoredArray& array, Box box) {
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (box[axis].begin >= array.extent[axis]) return std::nullopt;
    box[axis].end = std::min(box[axis].end, array.extent[axis]);
  }
  return box;
}

}  // namespace tutti::io
