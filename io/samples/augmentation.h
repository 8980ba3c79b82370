#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/shape.h"

namespace tutti::io {

// Deep, down and across. An image with fewer axes has one pixel along the first.
using Pixels = std::array<std::int64_t, 3>;
using PixelAxes = std::array<bool, 3>;

// Random changes to the values that the model sees: times a factor, plus a shift, plus Gaussian noise.
struct IntensityChange {
  std::array<double, 2> scale{1, 1};
  std::array<double, 2> shift{};
  double noise = 0;
  std::vector<std::string> fields;  // none for the inputs

  [[nodiscard]] bool any() const { return scale != std::array{1.0, 1.0} || shift != std::array{0.0, 0.0} || noise > 0; }
};

// Random changes to a sample, in this order: roll, crop, flips, quarter turns, cutout, intensity.
struct Augmentation {
  std::size_t dimensions = 2;    // consecutive axes of the image
  std::int64_t first_axis = -2;  // from the end if negative
  bool has_guessed_axes = false;

  PixelAxes rolls{};
  std::optional<Pixels> crop_size;  // none for the image's own
  Pixels padding{};
  PixelAxes flips{};
  PixelAxes turns{};
  std::optional<Pixels> cutout;
  double fill = 0;  // of padding and cutouts, before normalisation
  std::vector<std::string> unmoved_fields;
  IntensityChange intensity;

  // Outside training, samples with a target for each pixel are covered by crops, rather than cut to the central one.
  bool tiles = true;

  [[nodiscard]] bool moves_pixels() const {
    return crop_size || padding != Pixels{} || flips != PixelAxes{} || rolls != PixelAxes{} || turns != PixelAxes{};
  }
  [[nodiscard]] bool changes_pixels() const { return moves_pixels() || cutout; }

  // The first of the axes that have an image's size: where `first_axis` says, or else with nothing but axes of length
  // 1 behind them.
  [[nodiscard]] std::optional<std::size_t> find_axes(const Shape& shape, Pixels size) const;
  // With these extents on the image's axes.
  [[nodiscard]] Shape resized(Shape shape, std::size_t axis, Pixels size) const;
};

// Planes of pixels, end to end.
struct Image {
  std::int64_t planes;
  Pixels size;
  std::size_t pixel_bytes;
};

// What was drawn for one sample.
struct ImageChange {
  Pixels size;    // of the result
  Pixels corner;  // of the crop in the image; negative within the padding
  PixelAxes flipped{};
  PixelAxes wraps{};  // what lies beyond one end comes from the other
  std::array<std::size_t, 3> source_axis{0, 1, 2};
  Pixels cut_begin{};
  Pixels cut_end{};

  static ImageChange random(const Augmentation& augmentation, Pixels image, std::uint64_t key);

  // Only the crop, from the middle.
  static ImageChange centred(const Augmentation& augmentation, Pixels image);

  // `blank` is an image too, whose pixels show where the source's do not.
  void apply(const Image& image, const std::byte* source, const std::byte* blank, std::byte* result) const;
};

}  // namespace tutti::io
