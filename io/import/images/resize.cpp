#include "io/import/images/resize.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/range.h"

namespace tutti::io {
namespace {

// Catmull-Rom.
double cubic(double x) {
  x = std::abs(x);
  if (x >= 2) return 0;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

// The pixels that one new pixel is mixed from.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

// How one axis of the image maps to the sample's.
struct Axis {
  std::int64_t offset;  // of the first pixel that is not padding
  std::vector<Taps> taps;

  // `length` is the exact length of the `pixels`, of which the last may be partial. `zoom` scales it.
  Axis(std::int64_t pixels, double length, std::int64_t wanted, double zoom) {
    const std::int64_t filled = std::clamp<std::int64_t>(std::llround(length * zoom), 1, wanted);
    offset = (wanted - filled) / 2;
    const double used = filled < wanted ? length : std::min(length, static_cast<double>(wanted) / zoom);
    const double step = used / static_cast<double>(filled);
    // A crop without scaling keeps to whole pixels, and so stays sharp.
    const double start = step == 1 ? std::floor((length - used) / 2) : (length - used) / 2;
    const double spread = std::max(step, 1.0);
    for (std::int64_t i = 0; i < filled; ++i) {
      const double centre = start + (static_cast<double>(i) + 0.5) * step;
      const Range reach{std::max<std::int64_t>(std::llround(centre - 2 * spread), 0),
                        std::min<std::int64_t>(std::llround(centre + 2 * spread), pixels)};
      Taps& each = taps.emplace_back(Taps{reach.begin, {}});
      float sum = 0;
      for (std::int64_t j = reach.begin; j < reach.end; ++j) {
        sum += each.weights.emplace_back(cubic((static_cast<double>(j) + 0.5 - centre) / spread));
      }
      for (float& weight : each.weights) weight /= sum;
    }
  }
};

}  // namespace

std::vector<float> resize(const Bitmap& image, ImageSize size, ImageFit fit) {
  const double height = static_cast<double>(image.full_size.height) / image.reduction;
  const double width = static_cast<double>(image.full_size.width) / image.reduction;
  double zoom_y = static_cast<double>(size.height) / height;
  double zoom_x = static_cast<double>(size.width) / width;
  if (fit == ImageFit::crop) zoom_y = zoom_x = std::max(zoom_y, zoom_x);
  if (fit == ImageFit::pad) zoom_y = zoom_x = std::min(zoom_y, zoom_x);
  const Axis down(image.size.height, height, size.height, zoom_y);
  const Axis across(image.size.width, width, size.width, zoom_x);

  const std::int64_t channels = image.channels;
  std::vector<float> sample(channels * size.height * size.width);
  // Rows are mixed first, as that vectorises and leaves the slower pass few rows.
  std::vector<float> row(image.size.width * channels);
  for (std::int64_t y = 0; y < std::ssize(down.taps); ++y) {
    std::ranges::fill(row, 0.0F);
    const std::uint16_t* source = &image.values[down.taps[y].first * row.size()];
    for (const float weight : down.taps[y].weights) {
      for (std::size_t i = 0; i < row.size(); ++i) row[i] += weight * static_cast<float>(source[i]);
      source += row.size();
    }
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      float* out = &sample[(channel * size.height + down.offset + y) * size.width + across.offset];
      for (const Taps& taps : across.taps) {
        const float* in = &row[taps.first * channels + channel];
        float sum = 0;
        for (std::size_t j = 0; j < taps.weights.size(); ++j) sum += taps.weights[j] * in[j * channels];
        *out++ = sum;
      }
    }
  }
  return sample;
}

}  // namespace tutti::io
