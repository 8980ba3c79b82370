#include <png.h>

#include <algorithm>
#include <bit>

#include "io/import/images/image.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

class PngReader {
 public:
  explicit PngReader(std::span<const std::uint8_t> file) : unread_(file) {
    // The library holds nothing but what the destructor frees, so it can be left by an exception as well as by longjmp.
    const auto on_error = [](png_structp, png_const_charp cause) { reject("{}", cause); };
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  // The image has its alpha channel still, if any.
  Bitmap read() {
    if (info_ == nullptr) fail("cannot set up the PNG library");
    png_set_read_fn(png_, &unread_, give_bytes);
    png_read_info(png_, info_);
    Bitmap image;
    image.size = image.full_size = {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_image_size(image.size);
    image.bits = std::max<int>(png_get_bit_depth(png_, info_), 8);

    png_set_expand_16(png_);  // palettes, few bits and transparent colours too
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image.channels = png_get_channels(png_, info_);
    const std::size_t row_values = image.size.width * image.channels;
    image.values.reserve(row_values * image.size.height);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < image.size.height; ++y) {
        // Row by row, so that a damaged header costs no more memory than its file can fill.
        if (pass == 0) image.values.resize((y + 1) * row_values);
        png_read_row(png_, reinterpret_cast<png_bytep>(&image.values[y * row_values]), nullptr);
      }
    }
    png_read_end(png_, info_);

    png_uint_32 bytes = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &bytes, &exif) != 0) image.orientation = exif_orientation({exif, bytes});
    return image;
  }

 private:
  static void give_bytes(png_structp png, png_bytep destination, std::size_t count) {
    auto& unread = *static_cast<std::span<const std::uint8_t>*>(png_get_io_ptr(png));
    if (count > unread.size()) reject("it is cut short");
    std::ranges::copy(unread.first(count), destination);
    unread = unread.subspan(count);
  }

  std::span<const std::uint8_t> unread_;
  png_structp png_;
  png_infop info_;
};

void lay_on_white(Bitmap& image) {
  const std::size_t colours = --image.channels;
  std::size_t end = 0;
  for (std::size_t pixel = 0; pixel < image.values.size(); pixel += colours + 1) {
    const std::int64_t alpha = image.values[pixel + colours];
    for (std::size_t colour = 0; colour < colours; ++colour) {
      const std::int64_t ink = Bitmap::kWhite - image.values[pixel + colour];
      image.values[end++] =
          static_cast<std::uint16_t>(Bitmap::kWhite - (ink * alpha + Bitmap::kWhite / 2) / Bitmap::kWhite);
    }
  }
  image.values.resize(end);
}

}  // namespace

Bitmap decode_png(std::span<const std::uint8_t> file) {
  Bitmap image = PngReader(file).read();
  if (image.channels % 2 == 0) lay_on_white(image);
  return image;
}

}  // namespace tutti::io
