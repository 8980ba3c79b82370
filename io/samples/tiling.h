#pragma once

#include "io/samples/augmentation.h"
#include "io/samples/patch.h"

namespace tutti::io {

// The tiles of an image, as crops. Every pixel belongs to one.
class Tiling {
 public:
  Tiling(Pixels image, Pixels tile)
      : image_(image), tile_(tile), tiles_({1, image[0], image[1], image[2]}, {1, tile[0], tile[1], tile[2]}) {}

  [[nodiscard]] Pixels image() const { return image_; }
  [[nodiscard]] std::int64_t count() const { return tiles_.count(); }
  // The tile that stands for the image where a sample has a single target.
  [[nodiscard]] std::int64_t middle() const;
  [[nodiscard]] ImageChange crop(std::int64_t tile) const;

  // These copy only the pixels that the tile owns. Its size is the tiling's, and the rest is as `image` says.
  void cut(std::int64_t tile, const Image& image, const std::byte* whole, std::byte* part) const;
  void paste(std::int64_t tile, const Image& image, const std::byte* part, std::byte* whole) const;

 private:
  template <class Copy>
  void for_each_owned_row(std::int64_t tile, const Image& image, Copy copy) const;

  Pixels image_;
  Pixels tile_;
  Tiles tiles_;
};

}  // namespace tutti::io
