#pragma once

#include <span>

#include "runtime/cpu/block_product.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/kernels/winograd_transforms.h"
#include "runtime/cpu/threads.h"

// What the passes share. Each thread takes its tiles in blocks that stay in the cache between the transforms and the
// products.
namespace tutti::cpu::winograd {

// The forward pass or the input's gradient, and the weight's.
KernelPointer filtering(const ConvolutionProblem& problem);
KernelPointer filter_gradient(const ConvolutionProblem& problem);

using Pass = ConvolutionProblem::Pass;

inline constexpr std::int64_t kLine = 16;           // values
inline constexpr std::int64_t kTilesPerThread = 2;  // at the least

struct Images {
  std::int64_t channels, height, width;

  explicit Images(const Shape& shape) : channels(shape[1]), height(shape[2]), width(shape[3]) {}
};

struct Corner {
  std::int64_t sample, row, column;
};

// A matrix for each point, with gaps that spread them over the cache's sets.
struct Stack {
  std::int64_t columns, row_stride, point_stride;

  Stack(std::int64_t rows, std::int64_t columns)
      : columns(columns),
        row_stride(columns % (8 * kLine) == 0 ? columns + kLine : columns),
        point_stride((rows * row_stride) | kLine) {}
};

// A convolution from `source` to `result`. That from dy to dx has its filter turned round.
struct Tiling {
  Images source, result;
  std::int64_t top, left;  // the padding, which may be negative
  std::int64_t taps, side, across, down, tiles;
  std::int64_t points, block;

  explicit Tiling(const ConvolutionProblem& p)
      : source(p.pass == Pass::input_gradient ? p.y : p.x),
        result(p.pass == Pass::input_gradient ? p.x : p.y),
        top((result.height - source.height + p.weight[2] - 1) / 2),
        left((result.width - source.width + p.weight[3] - 1) / 2),
        taps(p.weight[2]),
        side(tile_for(taps)),
        across(ceil_div(result.width, side)),
        down(ceil_div(result.height, side)),
        tiles(p.x[0] * down * across),
        points((side + taps - 1) * (side + taps - 1)) {
    constexpr std::int64_t kCachedValues = 1 << 18;
    block = points * source.channels * result.channels > kCachedValues ? 96 : 48;
  }

  [[nodiscard]] Corner corner(std::int64_t tile) const {
    return {tile / across / down, tile / across % down * side, tile % across * side};
  }

  void advance(Corner& at) const {
    at.column += side;
    if (at.column >= result.width) at = {at.sample, at.row + side, 0};
    if (at.row >= result.height) at = {at.sample + 1, 0, 0};
  }

  // The whole lines of these images that the tiles see, with `halo` more from `above` lines higher up.
  [[nodiscard]] std::span<const float> lines_of(Range own, Images images, const float* pixels, std::int64_t above,
                                                std::int64_t halo) const {
    if (own.begin >= tiles) return {};
    const auto start = [&](Corner at, std::int64_t more) {
      const std::int64_t row = std::clamp<std::int64_t>(at.row - above + more, 0, images.height);
      return pixels + (at.sample * images.height + row) * images.width * images.channels;
    };
    return {start(corner(own.begin), 0), start(corner(std::min(own.end, tiles) - 1), side + halo)};
  }

  [[nodiscard]] std::span<const float> next_source(Range own, const float* pixels) const {
    return lines_of({own.end, own.end + block}, source, pixels, top, taps - 1);
  }
};

// Transforms the squares of pixels that start `top` and `left` before each tile, with zeros outside the image.
template <class Step>
void gather(const Tiling& tiling, Range tiles, Images images, std::int64_t top, std::int64_t left, const float* pixels,
            Stack stack, float* points) {
  vectorized([=](auto bytes) {
    using V = Simd<float, decltype(bytes)::value>;
    static constexpr std::array<float, kLine> kZeros{};
    const std::int64_t line = images.width * images.channels;
    Corner at = tiling.corner(tiles.begin);
    for (std::int64_t tile = 0; tile < tiles.size(); ++tile, tiling.advance(at)) {
      const std::int64_t y = at.row - top;
      const std::int64_t x = at.column - left;
      const std::int64_t start = (at.sample * images.height + y) * line + x * images.channels;
      const bool is_inside = y >= 0 && x >= 0 && y + Step::kFrom <= images.height && x + Step::kFrom <= images.width;
      for (std::int64_t channel = 0; channel < images.channels; channel += V::kLanes) {
        const auto address = [=](int row, int column) {
          return pixels + (start + channel + row * line + column * images.channels);
        };
        const auto store = [=, to = points + tile * stack.row_stride + channel](int row, int column, const V& value) {
          value.store(to + (row * Step::kTo + column) * stack.point_stride);
        };
        if (is_inside) {
          transform<Step, V>([=](int row, int column, V& value) { value.load(address(row, column)); }, store);
          continue;
        }
        const auto load = [=](int row, int column, V& value) {
          const bool exists = static_cast<std::uint64_t>(y + row) < static_cast<std::uint64_t>(images.height) &&
                              static_cast<std::uint64_t>(x + column) < static_cast<std::uint64_t>(images.width);
          value.load(exists ? address(row, column) : kZeros.data());
        };
        transform<Step, V>(load, store);
      }
    }
  });
}

// product(point) gives each. Meanwhile `ahead` comes into the cache, since the transforms have no work to do while they
// wait for memory.
template <class MakeProduct>
void multiply_at_each(std::int64_t points, const std::array<std::span<const float>, 2>& ahead, MakeProduct product) {
  for (std::int64_t point = 0; point < points; ++point) {
    for (const std::span<const float> values : ahead) {
      const Range lines = share_of(std::ssize(values) / kLine, point, points);
      for (std::int64_t line = lines.begin; line < lines.end; ++line) __builtin_prefetch(&values[line * kLine], 0, 2);
    }
    vectorized([p = product(point)](auto bytes) { BlockProduct<float, decltype(bytes)::value>::multiply(p); });
  }
}

}  // namespace tutti::cpu::winograd
