#include "io/samples/augmentation.h"

#include <algorithm>
#include <cstring>

#include "runtime/math/random.h"

namespace tutti::io {
namespace {

template <std::size_t Bytes>
void apply_to(const ImageChange& change, const Image& image, const std::byte* source_bytes,
              const std::byte* blank_bytes, std::byte* result_bytes) {
  using Pixel = std::array<std::byte, Bytes>;
  const auto [height, width] = change.size;
  const std::int64_t left = change.corner[1];
  const std::int64_t begin = std::clamp<std::int64_t>(-left, 0, width);
  const std::int64_t end = std::clamp(image.size[1] - left, begin, width);
  const std::int64_t place = change.flipped[1] ? width - end : begin;
  auto* result = reinterpret_cast<Pixel*>(result_bytes);
  for (std::int64_t plane = 0; plane < image.planes; ++plane) {
    const auto row_of = [&](const std::byte* pixels, std::int64_t y) {
      return reinterpret_cast<const Pixel*>(pixels) + (plane * image.size[0] + y) * image.size[1];
    };
    for (std::int64_t y = 0; y < height; ++y, result += width) {
      const Pixel* blank = row_of(blank_bytes, y);
      const std::int64_t source_y = change.corner[0] + (change.flipped[0] ? height - 1 - y : y);
      const bool shown = source_y >= 0 && source_y < image.size[0] && begin < end;
      if (!shown || end - begin < width) std::copy_n(blank, width, result);
      if (!shown) continue;
      const Pixel* source = row_of(source_bytes, source_y) + (left + begin);
      if (change.flipped[1]) {
        std::reverse_copy(source, source + (end - begin), result + place);
      } else {
        std::copy_n(source, end - begin, result + place);
      }
      if (y >= change.cut_begin[0] && y < change.cut_end[0]) {
        std::copy(blank + change.cut_begin[1], blank + change.cut_end[1], result + change.cut_begin[1]);
      }
    }
  }
}

}  // namespace

ImageChange ImageChange::centred(const Augmentation& augmentation, Pixels image) {
  const Pixels size = augmentation.crop_size.value_or(image);
  return {size, {(image[0] - size[0]) / 2, (image[1] - size[1]) / 2}};
}

ImageChange ImageChange::random(const Augmentation& augmentation, Pixels image, std::uint64_t key) {
  std::uint64_t draws = 0;
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(math::random64(key, draws++) % static_cast<std::uint64_t>(limit));
  };
  ImageChange change = centred(augmentation, image);
  for (const std::size_t axis : {0U, 1U}) {
    const std::int64_t size = change.size[axis];
    const std::int64_t padding = augmentation.padding[axis];
    change.corner[axis] = below(image[axis] + 2 * padding - size + 1) - padding;
    change.flipped[axis] = below(2) == 1 && augmentation.flips[axis];
    const std::int64_t cut = below(size) - augmentation.cutout[axis] / 2;
    change.cut_begin[axis] = std::max<std::int64_t>(cut, 0);
    change.cut_end[axis] = std::min(cut + augmentation.cutout[axis], size);
  }
  return change;
}

void ImageChange::apply(const Image& image, const std::byte* source, const std::byte* blank, std::byte* result) const {
  const auto apply_sized = image.pixel_bytes == 1 ? apply_to<1> : image.pixel_bytes == 4 ? apply_to<4> : apply_to<8>;
  apply_sized(*this, image, source, blank, result);
}

}  // namespace tutti::io
