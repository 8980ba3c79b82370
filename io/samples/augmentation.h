#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace tutti::io {

// Down, then across.
using Pixels = std::array<std::int64_t, 2>;

// Random changes to the last two axes of a sample, in this order: crop, flips, cutout.
struct Augmentation {
  std::optional<Pixels> crop_size;  // none for the image's own
  Pixels padding{};
  std::array<bool, 2> flips{};
  Pixels cutout{};
  double fill = 0;  // of padding and cutouts, before normalisation

  // Outside training, samples with a target for each pixel are covered by crops, rather than cut to the central one.
  bool tiles = true;

  [[nodiscard]] bool moves_pixels() const { return crop_size || padding != Pixels{} || flips[0] || flips[1]; }
  [[nodiscard]] bool changes_pixels() const { return moves_pixels() || cutout != Pixels{}; }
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
  std::array<bool, 2> flipped{};
  Pixels cut_begin{};
  Pixels cut_end{};

  static ImageChange random(const Augmentation& augmentation, Pixels image, std::uint64_t key);

  // Only the crop, from the middle.
  static ImageChange centred(const Augmentation& augmentation, Pixels image);

  // `blank` is an image too, whose pixels show where the source's do not.
  void apply(const Image& image, const std::byte* source, const std::byte* blank, std::byte* result) const;
};

}  // namespace tutti::io
