#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h needs it first
#include <memory>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "io/import/images/image.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kMostScans = 500;  // each one of a progressive file costs a pass over the whole image

// The library holds nothing but what jpeg_destroy frees, so it can be left by an exception as well as by longjmp.
[[noreturn]] void on_error(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  state->err->format_message(state, text.data());
  reject("{}", text.data());
}

// After these warnings the library would make up the missing pixels.
void on_message(j_common_ptr state, int level) {
  constexpr std::array<int, 5> kLosses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC,
                                       JWRN_BOGUS_PROGRESSION};
  if (level < 0 && std::ranges::count(kLosses, state->err->msg_code) > 0) on_error(state);
}

void on_progress(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMostScans) {
    reject("it has more than {} scans", kMostScans);
  }
}

int orientation_of(const jpeg_decompress_struct& state) {
  constexpr std::array<std::uint8_t, 6> kPrefix{'E', 'x', 'i', 'f', 0, 0};
  for (jpeg_saved_marker_ptr marker = state.marker_list; marker != nullptr; marker = marker->next) {
    const std::span<const std::uint8_t> data(marker->data, marker->data_length);
    if (data.size() >= kPrefix.size() && std::ranges::equal(data.first(kPrefix.size()), kPrefix)) {
      return exif_orientation(data.subspan(kPrefix.size()));
    }
  }
  return 1;
}

// Adobe's programs, which made the custom, store the light that each ink leaves, rather than the ink.
void convert_inks(std::span<const JSAMPLE> inks, std::uint16_t* light) {
  for (std::size_t at = 0; at < inks.size(); at += 4) {
    for (std::size_t ink = 0; ink < 3; ++ink) {
      *light++ = static_cast<std::uint16_t>((inks[at + ink] * inks[at + 3] * 257 + 127) / 255);
    }
  }
}

}  // namespace

Bitmap decode_jpeg(std::span<const std::uint8_t> file, std::int64_t enough) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  jpeg_decompress_struct state{};
  state.err = jpeg_std_error(&errors);
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  progress.progress_monitor = on_progress;
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(&state,
                                                                                          jpeg_destroy_decompress);
  jpeg_create_decompress(&state);
  state.progress = &progress;
  jpeg_mem_src(&state, file.data(), file.size());
  jpeg_save_markers(&state, kExifMarker, 0xFFFF);
  jpeg_read_header(&state, TRUE);

  Bitmap image;
  image.full_size = {state.image_height, state.image_width};
  check_image_size(image.full_size);
  image.orientation = orientation_of(state);
  const std::int64_t shorter_side = std::min(image.full_size.height, image.full_size.width);
  while (image.reduction < 8 && shorter_side / image.reduction / 2 >= enough) image.reduction *= 2;
  state.scale_num = 1;
  state.scale_denom = image.reduction;
  const bool has_inks = state.num_components == 4;
  state.out_color_space = has_inks ? JCS_CMYK : state.num_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_start_decompress(&state);

  image.size = {state.output_height, state.output_width};
  image.channels = state.num_components == 1 ? 1 : 3;
  const std::size_t row_values = image.size.width * image.channels;
  image.values.reserve(row_values * image.size.height);
  std::vector<JSAMPLE> row(image.size.width * state.output_components);
  while (state.output_scanline < state.output_height) {
    JSAMPROW pointer = row.data();
    jpeg_read_scanlines(&state, &pointer, 1);
    image.values.resize(image.values.size() + row_values);
    std::uint16_t* values = &image.values[image.values.size() - row_values];
    if (has_inks) {
      convert_inks(row, values);
    } else {
      std::ranges::transform(row, values, [](JSAMPLE value) { return static_cast<std::uint16_t>(value * 257); });
    }
  }
  return image;
}

}  // namespace tutti::io
