#include "io/samples/tiling.h"

#include <cstring>

namespace tutti::io {

std::int64_t Tiling::corner(std::size_t axis, std::int64_t index) const {
  return index == 0 ? 0 : index * (image_[axis] - tile_[axis]) / (along(axis) - 1);
}

Range Tiling::owned(std::size_t axis, std::int64_t index) const {
  const auto border = [&](std::int64_t next) {
    if (next == 0 || next == along(axis)) return next == 0 ? 0 : image_[axis];
    return (corner(axis, next - 1) + tile_[axis] + corner(axis, next)) / 2;
  };
  return {border(index), border(index + 1)};
}

ImageChange Tiling::crop(std::int64_t tile) const {
  const Pixels place = place_of(tile);
  return {tile_, {corner(0, place[0]), corner(1, place[1]), corner(2, place[2])}};
}

// Calls copy(offset in the whole, offset in the tile, length), in bytes.
template <class Copy>
void Tiling::for_each_owned_row(std::int64_t tile, const Image& image, Copy copy) const {
  const auto [front, top, left] = crop(tile).corner;
  const Pixels place = place_of(tile);
  const Range slices = owned(0, place[0]);
  const Range rows = owned(1, place[1]);
  const Range columns = owned(2, place[2]);
  const auto bytes = static_cast<std::int64_t>(image.pixel_bytes);
  for (std::int64_t plane = 0; plane < image.planes; ++plane) {
    for (std::int64_t z = slices.begin; z < slices.end; ++z) {
      for (std::int64_t y = rows.begin; y < rows.end; ++y) {
        copy((((plane * image_[0] + z) * image_[1] + y) * image_[2] + columns.begin) * bytes,
             (((plane * tile_[0] + z - front) * tile_[1] + y - top) * tile_[2] + columns.begin - left) * bytes,
             columns.size() * bytes);
      }
    }
  }
}

void Tiling::cut(std::int64_t tile, const Image& image, const std::byte* whole, std::byte* part) const {
  for_each_owned_row(tile, image, [&](std::int64_t in_whole, std::int64_t in_part, std::int64_t bytes) {
    std::memcpy(part + in_part, whole + in_whole, bytes);
  });
}

void Tiling::paste(std::int64_t tile, const Image& image, const std::byte* part, std::byte* whole) const {
  for_each_owned_row(tile, image, [&](std::int64_t in_whole, std::int64_t in_part, std::int64_t bytes) {
    std::memcpy(whole + in_whole, part + in_part, bytes);
  });
}

}  // namespace tutti::io
