#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti::io {

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

// Opaque pixels, row by row with their channels together. White is 65,535, whatever the file's depth.
struct Bitmap {
  static constexpr int kWhite = 65'535;

  ImageSize size;
  int channels = 0;  // 1 or 3
  std::vector<std::uint16_t> values;
  int bits = 8;         // or 16: what holds a value of the file
  int orientation = 1;  // EXIF's code for how to turn it upright

  // The file's own size. A decoder may shrink the image by a power of two, `reduction`, rounding its size up.
  ImageSize full_size;
  int reduction = 1;
};

// The decoders reject with the cause alone, and leave naming the file to their caller.

// The image may come out smaller than it is, as long as no side falls below `enough`.
Bitmap decode_jpeg(std::span<const std::uint8_t> file, std::int64_t enough);

// Transparent pixels are laid on white.
Bitmap decode_png(std::span<const std::uint8_t> file);

// Goes by the file's first bytes, as many a .jpg is a PNG. Turns the image upright.
Bitmap read_image(const std::string& path, std::int64_t enough);

// By its header alone. False for a file that cannot be read.
bool is_png_of_16_bits(const std::string& path);

// Rejects an image above the limit.
void check_image_size(ImageSize size);

// From EXIF data that starts with its TIFF header. 1, which is upright, if it does not say.
int exif_orientation(std::span<const std::uint8_t> exif);

}  // namespace tutti::io
