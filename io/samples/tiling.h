#pragma once

#include "io/samples/augmentation.h"
#include "runtime/base/range.h"

namespace tutti::io {

// The fewest crops of one size that cover an image, evenly spread. Where two overlap, each owns the nearer half, so
// every pixel belongs to one tile.
class Tiling {
 public:
  Tiling(Pixels image, Pixels tile) : image_(image), tile_(tile) {}

  [[nodiscard]] Pixels image() const { return image_; }
  [[nodiscard]] std::int64_t count() const { return along(0) * along(1) * along(2); }
  // The tile that stands for the image where a sample has a single target.
  [[nodiscard]] std::int64_t middle() const {
    return (along(0) / 2 * along(1) + along(1) / 2) * along(2) + along(2) / 2;
  }
  [[nodiscard]] ImageChange crop(std::int64_t tile) const;

  // These copy only the pixels that the tile owns. Its size is the tiling's, and the rest is as `image` says.
  void cut(std::int64_t tile, const Image& image, const std::byte* whole, std::byte* part) const;
  void paste(std::int64_t tile, const Image& image, const std::byte* part, std::byte* whole) const;

 private:
  [[nodiscard]] std::int64_t along(std::size_t axis) const { return ceil_div(image_[axis], tile_[axis]); }
  [[nodiscard]] Pixels place_of(std::int64_t tile) const {
    return {tile / along(2) / along(1), tile / along(2) % along(1), tile % along(2)};
  }
  [[nodiscard]] std::int64_t corner(std::size_t axis, std::int64_t index) const;
  [[nodiscard]] Range owned(std::size_t axis, std::int64_t index) const;

  template <class Copy>
  void for_each_owned_row(std::int64_t tile, const Image& image, Copy copy) const;

  Pixels image_;
  Pixels tile_;
};

}  // namespace tutti::io
