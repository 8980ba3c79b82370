#pragma once

#include <algorithm>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/kernels/convolution.h"

namespace tutti::cpu {

// How a batch falls into pieces that are worked on in a padded copy: each is a band of planes of one sample, or a few
// small samples.
struct ConvolutionPieces {
  static constexpr std::int64_t kRun = 256;  // pixels, whose panel of dy stays in the level 1 cache

  struct Axis {
    std::int64_t input = 1, output = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;

    [[nodiscard]] std::int64_t span(std::int64_t outputs) const {
      return (outputs - 1) * stride + (kernel - 1) * dilation + 1;
    }
    [[nodiscard]] std::int64_t padded() const { return input + 2 * padding; }
  };

  Axis planes, lines, columns;  // the first spatial axis, the middle one of three, and the last of two or three
  std::int64_t samples, in;
  std::int64_t pitch;  // of the copy's pixels, which a gap spreads over the cache's sets
  std::int64_t band, bands, samples_each;

  explicit ConvolutionPieces(const ConvolutionProblem& p)
      : samples(p.x[0]), in(p.x[1]), pitch(in % 64 == 0 ? in + 16 : in) {
    const auto axis = [&](std::size_t i) {
      return Axis{p.x[i + 2],         p.y[i + 2],          p.window.kernel[i],
                  p.window.stride[i], p.window.padding[i], p.window.dilation[i]};
    };
    const std::size_t rank = p.window.kernel.size();
    planes = axis(0);
    if (rank == 3) lines = axis(1);
    if (rank > 1) columns = axis(rank - 1);
    bands = ceil_div(planes.output, ceil_div(4 * kRun, plane_pixels()));
    band = ceil_div(planes.output, bands);
    samples_each = std::clamp<std::int64_t>(kRun / (planes.output * plane_pixels()), 1, samples);
  }

  [[nodiscard]] std::int64_t count() const { return ceil_div(samples, samples_each) * bands; }
  [[nodiscard]] std::int64_t plane_pixels() const { return lines.output * columns.output; }
  [[nodiscard]] std::int64_t padded_planes() const { return samples_each * planes.span(band); }

  // In the padded copy.
  [[nodiscard]] std::int64_t offset(std::int64_t plane, std::int64_t line, std::int64_t column) const {
    return ((plane * lines.padded() + line) * columns.padded() + column) * pitch;
  }

  // Where each output pixel's window starts.
  [[nodiscard]] std::vector<std::int32_t> origins() const {
    std::vector<std::int32_t> list;
    for (std::int64_t plane = 0; plane < samples_each * band; ++plane) {
      const std::int64_t first = plane / band * planes.span(band) + plane % band * planes.stride;
      for (std::int64_t pixel = 0; pixel < plane_pixels(); ++pixel) {
        list.push_back(static_cast<std::int32_t>(
            offset(first, pixel / columns.output * lines.stride, pixel % columns.output * columns.stride)));
      }
    }
    return list;
  }

  // Where each entry of a patch lies in its window, filled up to whole tiles.
  [[nodiscard]] std::vector<std::int32_t> entries(std::size_t tile) const {
    std::vector<std::int32_t> list;
    for (std::int64_t tap = 0; tap < planes.kernel * lines.kernel * columns.kernel; ++tap) {
      const std::int64_t line = tap / columns.kernel;
      const std::int64_t start = offset(line / lines.kernel * planes.dilation, line % lines.kernel * lines.dilation,
                                        tap % columns.kernel * columns.dilation);
      for (std::int64_t c = 0; c < in; ++c) list.push_back(static_cast<std::int32_t>(start + c));
    }
    list.resize(round_up(list.size(), tile));
    return list;
  }

  template <int kBytes>
  void copy_line(const float* from, float* to) const {
    if (pitch != in) return copy_matrix<kBytes>(Matrix<float>{from, in}, columns.input, in, to, pitch);
    copy_matrix<kBytes>(Matrix<float>{from, 0}, 1, columns.input * in, to, 0);
  }

  // Copies what a piece sees of x, but for the zeros around each plane. Gives the piece's pixels in dy.
  template <int kBytes>
  Range fetch(std::int64_t piece, const float* x, float* copy) const {
    const std::int64_t first_sample = piece / bands * samples_each;
    const std::int64_t sample_count = std::min(samples_each, samples - first_sample);
    const std::int64_t first_plane = piece % bands * band;
    const std::int64_t plane_count = std::min(band, planes.output - first_plane);
    const std::int64_t length = columns.input * in;
    for (std::int64_t sample = 0; sample < sample_count; ++sample) {
      for (std::int64_t plane = 0; plane < planes.span(plane_count); ++plane) {
        const std::int64_t source = first_plane * planes.stride - planes.padding + plane;
        for (std::int64_t line = 0; line < lines.input; ++line) {
          float* to = copy + offset(sample * planes.span(band) + plane, line + lines.padding, columns.padding);
          if (source < 0 || source >= planes.input) {
            std::fill_n(to, columns.input * pitch, 0.0F);
          } else {
            copy_line<kBytes>(x + (((first_sample + sample) * planes.input + source) * lines.input + line) * length,
                              to);
          }
        }
      }
    }
    const std::int64_t begin = (first_sample * planes.output + first_plane) * plane_pixels();
    return {begin, begin + sample_count * plane_count * plane_pixels()};
  }
};

}  // namespace tutti::cpu
