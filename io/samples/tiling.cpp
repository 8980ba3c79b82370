#include "io/samples/tiling.h"

#include <cstring>

namespace tutti::io {

std::int64_t Tiling::middle() const {
  std::int64_t tile = 0;
  for (const std::int64_t count : tiles_.along()) tile = tile * count + count / 2;
  return tile;
}

ImageChange Tiling::crop(std::int64_t tile) const {
  const PatchPoint corner = tiles_[tile].corner;
  return {tile_, {corner[1], corner[2], corner[3]}};
}

// Calls copy(offset in the whole, offset in the tile, length), in bytes.
template <class Copy>
void Tiling::for_each_owned_row(std::int64_t tile, const Image& image, Copy copy) const {
  const Patch patch = tiles_[tile];
  // A padded crop may be larger than the image.
  const auto owned = [&](std::size_t axis) {
    const std::int64_t corner = patch.corner[axis + 1];
    return Range{corner + patch.owned[axis + 1].begin, std::min(corner + patch.owned[axis + 1].end, image_[axis])};
  };
  const auto [front, top, left] = crop(tile).corner;
  const Range slices = owned(0);
  const Range rows = owned(1);
  const Range columns = owned(2);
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
