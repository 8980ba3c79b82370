#include "io/import/images/image.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kMostPixels = std::int64_t{1} << 28U;
constexpr std::uintmax_t kLargestFile = std::uintmax_t{1} << 31U;

std::vector<std::uint8_t> read_file(const std::string& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) reject("{}", error.message());
  if (size > kLargestFile) reject("the file passes the limit of 2 GiB");
  std::vector<std::uint8_t> bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) reject("{}", last_system_error());
  return bytes;
}

void turn_upright(Bitmap& image) {
  const int code = std::exchange(image.orientation, 1);
  if (code == 1) return;
  // Codes 5 to 8 swap the axes. The mirrors are those of the stored image.
  const bool swaps = code >= 5;
  const bool mirrors_x = code == 2 || code == 3 || code == 7 || code == 8;
  const bool mirrors_y = code == 3 || code == 4 || code == 6 || code == 7;
  const auto [height, width] = image.size;
  std::vector<std::uint16_t> turned(image.values.size());
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const std::int64_t u = mirrors_x ? width - 1 - x : x;
      const std::int64_t v = mirrors_y ? height - 1 - y : y;
      std::copy_n(&image.values[(y * width + x) * image.channels], image.channels,
                  &turned[(swaps ? u * height + v : v * width + u) * image.channels]);
    }
  }
  image.values = std::move(turned);
  if (!swaps) return;
  std::swap(image.size.height, image.size.width);
  std::swap(image.full_size.height, image.full_size.width);
}

}  // namespace

void check_image_size(ImageSize size) {
  if (size.height * size.width > kMostPixels) {
    reject("its {} x {} pixels pass the limit of {}", size.height, size.width, format_count(kMostPixels));
  }
}

int exif_orientation(std::span<const std::uint8_t> exif) {
  constexpr std::size_t kOrientationTag = 0x112;
  constexpr std::size_t kEntryBytes = 12;
  const bool is_big_endian = !exif.empty() && exif[0] == 'M';
  // 0 outside the data.
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = value * 256 + exif[at + (is_big_endian ? i : bytes - 1 - i)];
    }
    return value;
  };
  if (number(2, 2) != 42) return 1;
  const std::size_t directory = number(4, 4);
  for (std::size_t index = 0; index < number(directory, 2); ++index) {
    const std::size_t entry = directory + 2 + index * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::size_t code = number(entry + 8, 2);
    return code >= 1 && code <= 8 ? static_cast<int>(code) : 1;
  }
  return 1;
}

bool is_png_of_16_bits(const std::string& path) {
  std::array<char, 25> start{};  // up to the depth
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return std::string_view(start.data(), start.size()).starts_with("\x89PNG") && start.back() == 16;
}

Bitmap read_image(const std::string& path, std::int64_t enough) {
  const std::vector<std::uint8_t> file = read_file(path);
  const std::string_view start(reinterpret_cast<const char*>(file.data()), file.size());
  const bool is_png = start.starts_with("\x89PNG");
  if (!is_png && !start.starts_with("\xFF\xD8")) reject("it is {}", file.empty() ? "empty" : "neither JPEG nor PNG");
  Bitmap image = is_png ? decode_png(file) : decode_jpeg(file, enough);
  turn_upright(image);
  return image;
}

}  // namespace tutti::io
