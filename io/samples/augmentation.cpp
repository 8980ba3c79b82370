#include "io/samples/augmentation.h"

#include <algorithm>
#include <cstring>

#include "runtime/math/random.h"

namespace tutti::io {
namespace {

template <std::size_t Bytes>
void copy_fixed_pixels(const std::byte* source, std::int64_t stride, std::int64_t count, std::byte* result) {
  using Pixel = std::array<std::byte, Bytes>;
  const auto* from = reinterpret_cast<const Pixel*>(source);
  auto* to = reinterpret_cast<Pixel*>(result);
  if (stride == -1) {
    std::reverse_copy(from - (count - 1), from + 1, to);
  } else {
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  }
}

// The stride counts pixels.
void copy_pixels(const std::byte* source, std::int64_t stride, std::int64_t count, std::int64_t bytes,
                 std::byte* result) {
  if (stride == 1) {
    std::memcpy(result, source, count * bytes);
  } else if (bytes == 1) {
    copy_fixed_pixels<1>(source, stride, count, result);
  } else if (bytes == 4) {
    copy_fixed_pixels<4>(source, stride, count, result);
  } else {
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(result + i * bytes, source + i * stride * bytes, bytes);
  }
}

// Where the result's pixels along one axis come from.
class SourceLine {
 public:
  SourceLine(const ImageChange& change, const Pixels& image, std::size_t axis) {
    const std::size_t from = change.source_axis[axis];
    step_ = change.flipped[from] ? -1 : 1;
    first_ = change.corner[from] + (change.flipped[from] ? change.size[from] - 1 : 0);
    length_ = image[from];
    wraps_ = change.wraps[from];
    for (std::size_t later = from + 1; later < image.size(); ++later) pitch_ *= image[later];
  }

  // Pixels that lie evenly in the source, or all outside it.
  struct Run {
    bool is_shown;
    std::int64_t offset;
    std::int64_t count;
  };

  [[nodiscard]] Run run(std::int64_t begin, std::int64_t end) const {
    std::int64_t place = first_ + step_ * begin;
    if (wraps_) place = (place % length_ + length_) % length_;
    const std::int64_t behind = step_ > 0 ? place : length_ - 1 - place;
    if (behind >= length_) return {false, 0, end - begin};
    return {behind >= 0, place * pitch_, std::min(end - begin, behind < 0 ? -behind : length_ - behind)};
  }

  [[nodiscard]] std::int64_t stride() const { return step_ * pitch_; }

 private:
  std::int64_t first_, step_, length_;
  std::int64_t pitch_ = 1;
  bool wraps_;
};

// Each of the 4 rotations of a square, or the 24 of a cube, is as likely: any order of the axes, with the flips that
// keep it from being a mirror image.
template <class Below>
void turn(ImageChange& change, const PixelAxes& turns, Below below) {
  std::array<std::size_t, 3> axes{};
  std::size_t count = 0;
  for (std::size_t axis = 0; axis < turns.size(); ++axis) {
    if (turns[axis]) axes[count++] = axis;
  }
  if (count == 0) return;
  bool is_mirrored = false;
  for (std::size_t last = count - 1; last > 0; --last) {
    const auto other = static_cast<std::size_t>(below(static_cast<std::int64_t>(last) + 1));
    std::swap(change.source_axis[axes[last]], change.source_axis[axes[other]]);
    const bool flips = below(2) == 1;
    change.flipped[axes[last]] ^= flips;
    is_mirrored ^= (other != last) != flips;
  }
  change.flipped[axes[0]] ^= is_mirrored;
}

}  // namespace

std::optional<std::size_t> Augmentation::find_axes(const Shape& shape, Pixels size) const {
  const auto count = static_cast<std::int64_t>(dimensions);
  const auto lies_at = [&](std::int64_t axis) {
    return axis >= 0 && axis + count <= std::ssize(shape) &&
           std::equal(size.end() - count, size.end(), shape.begin() + axis);
  };
  if (const std::int64_t axis = first_axis + (first_axis < 0 ? std::ssize(shape) : 0); lies_at(axis)) return axis;
  for (std::int64_t end = std::ssize(shape); end >= count; --end) {
    if (lies_at(end - count)) return end - count;
    if (shape[end - 1] != 1) break;
  }
  return std::nullopt;
}

Shape Augmentation::resized(Shape shape, std::size_t axis, Pixels size) const {
  std::copy(size.end() - dimensions, size.end(), shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return shape;
}

ImageChange ImageChange::centred(const Augmentation& augmentation, Pixels image) {
  ImageChange change{augmentation.crop_size.value_or(image), {}};
  for (std::size_t axis = 0; axis < image.size(); ++axis) change.corner[axis] = (image[axis] - change.size[axis]) / 2;
  return change;
}

ImageChange ImageChange::random(const Augmentation& augmentation, Pixels image, std::uint64_t key) {
  std::uint64_t draws = 0;
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(math::random64(key, draws++) % static_cast<std::uint64_t>(limit));
  };
  ImageChange change = centred(augmentation, image);
  change.wraps = augmentation.rolls;
  const Pixels cutout = augmentation.cutout.value_or(Pixels{});
  for (const std::size_t axis : {1U, 2U, 0U}) {  // stored runs depend on the order of the draws
    const std::int64_t size = change.size[axis];
    const std::int64_t padding = augmentation.padding[axis];
    change.corner[axis] =
        change.wraps[axis] ? below(image[axis]) : below(image[axis] + 2 * padding - size + 1) - padding;
    change.flipped[axis] = below(2) == 1 && augmentation.flips[axis];
    const std::int64_t cut = below(size) - cutout[axis] / 2;
    change.cut_begin[axis] = std::max<std::int64_t>(cut, 0);
    change.cut_end[axis] = std::min(cut + cutout[axis], size);
  }
  turn(change, augmentation.turns, below);
  return change;
}

void ImageChange::apply(const Image& image, const std::byte* source, const std::byte* blank, std::byte* result) const {
  const auto bytes = static_cast<std::int64_t>(image.pixel_bytes);
  const std::int64_t plane_bytes = image.size[0] * image.size[1] * image.size[2] * bytes;
  const SourceLine deep(*this, image.size, 0);
  const SourceLine down(*this, image.size, 1);
  const SourceLine across(*this, image.size, 2);
  const auto is_cut = [&](std::size_t axis, std::int64_t i) { return i >= cut_begin[axis] && i < cut_end[axis]; };
  for (std::int64_t plane = 0; plane < image.planes; ++plane, source += plane_bytes, blank += plane_bytes) {
    for (std::int64_t z = 0; z < size[0]; ++z) {
      const SourceLine::Run slice = deep.run(z, z + 1);
      for (std::int64_t y = 0; y < size[1]; ++y, result += size[2] * bytes) {
        const SourceLine::Run row = down.run(y, y + 1);
        const auto blank_out = [&, from = blank + (z * image.size[1] + y) * image.size[2] * bytes](std::int64_t begin,
                                                                                                   std::int64_t end) {
          std::memcpy(result + begin * bytes, from + begin * bytes, (end - begin) * bytes);
        };
        for (std::int64_t x = 0; x < size[2];) {
          const auto [is_shown, offset, count] = across.run(x, size[2]);
          if (slice.is_shown && row.is_shown && is_shown) {
            copy_pixels(source + (slice.offset + row.offset + offset) * bytes, across.stride(), count, bytes,
                        result + x * bytes);
          } else {
            blank_out(x, x + count);
          }
          x += count;
        }
        if (is_cut(0, z) && is_cut(1, y)) blank_out(cut_begin[2], cut_end[2]);
      }
    }
  }
}

}  // namespace tutti::io
