#include <span>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/kernels/winograd_product.h"
#include "runtime/cpu/kernels/winograd_transforms.h"

// Each thread takes its tiles in blocks that stay in the cache between the transforms and the products.
namespace tutti::cpu {
namespace winograd {
namespace {

using Pass = ConvolutionProblem::Pass;

constexpr std::int64_t kLine = 16;  // values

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
    if ((at.column += side) < result.width) return;
    at.column = 0;
    if ((at.row += side) < result.height) return;
    at = {at.sample + 1, 0, 0};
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

  // body(tiles, part, is_first) for each block, in parallel. Gives the number of parts.
  template <class Body>
  int for_each_block(Body body) const {
    return parallel_ranges(tiles, 2, [&](Range own, int part) {
      for (std::int64_t first = own.begin; first < own.end; first += block)
        body(Range{first, std::min(first + block, own.end)}, part, first == own.begin);
    });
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
    vectorized([p = product(point)](auto bytes) { PointProduct<decltype(bytes)::value>::multiply(p); });
  }
}

// The forward pass, and the input's gradient.
template <int kTaps>
class Filtering : public Kernel {
  using Tables = Transforms<kTaps>;

 public:
  explicit Filtering(const ConvolutionProblem& p)
      : tiling_(p),
        is_turned_(p.pass == Pass::input_gradient),
        has_bias_(p.bias),
        relu_(p.relu),
        accumulates_(p.accumulates[0]),
        filters_(tiling_.source.channels, tiling_.result.channels),
        inputs_(tiling_.block, tiling_.source.channels),
        sums_(tiling_.block, tiling_.result.channels) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return sizeof(float) * (tiling_.points * filters_.point_stride + threads_ * part_values());
  }

  void run(const Operands& operands) override {
    auto* filters = reinterpret_cast<float*>(operands.workspace);
    transform_filters(operands.in<float>(1), filters);
    tiling_.for_each_block([&](Range tiles, int part, bool /*is_first*/) {
      float* inputs = filters + tiling_.points * filters_.point_stride + part * part_values();
      float* sums = inputs + tiling_.points * inputs_.point_stride;
      gather<ToPoints<Tables::kInputs>>(tiling_, tiles, tiling_.source, tiling_.top, tiling_.left,
                                        operands.in<float>(0), inputs_, inputs);
      const std::array ahead{tiling_.lines_of(tiles, tiling_.result, operands.out<float>(0), 0, 0),
                             tiling_.next_source(tiles, operands.in<float>(0))};
      // An odd block's spare row multiplies whatever lies there, and nothing reads its sums.
      multiply_at_each(tiling_.points, ahead, [&](std::int64_t point) {
        return Product<float>{round_up<std::int64_t>(tiles.size(), 2),
                              sums_.columns,
                              inputs_.columns,
                              {inputs + point * inputs_.point_stride, inputs_.row_stride},
                              {filters + point * filters_.point_stride, filters_.row_stride},
                              sums + point * sums_.point_stride,
                              sums_.row_stride,
                              false};
      });
      scatter(tiles, sums, has_bias_ ? operands.in<float>(2) : nullptr, operands.out<float>(0));
    });
  }

 private:
  [[nodiscard]] std::int64_t part_values() const {
    return tiling_.points * (inputs_.point_stride + sums_.point_stride);
  }

  // The weights lie as [out, taps, in]. Squares of channels are copied first, so that the result's lie in the lanes.
  void transform_filters(const float* weights, float* filters) const {
    constexpr int kArea = kTaps * kTaps;
    const std::int64_t in = is_turned_ ? sums_.columns : inputs_.columns;
    const std::int64_t across = sums_.columns / kLine;
    parallel_ranges(inputs_.columns / kLine * across, 4, [&](Range squares, int /*part*/) {
      vectorized([=, is_turned = is_turned_, stack = filters_](auto bytes) {
        constexpr int kBytes = decltype(bytes)::value;
        using V = Simd<float, kBytes>;
        std::array<float, kArea * kLine * kLine> copy;
        for (std::int64_t square = squares.begin; square < squares.end; ++square) {
          const std::int64_t from = square / across * kLine;
          const std::int64_t to = square % across * kLine;
          for (int tap = 0; tap < kArea; ++tap) {
            const Matrix<float> stored{weights + (is_turned ? kArea - 1 - tap : tap) * in, kArea * in};
            copy_matrix<kBytes>((is_turned ? stored : stored.transposed()).from(from, to), kLine, kLine,
                                &copy[tap * kLine * kLine], kLine);
          }
          for (std::int64_t i = 0; i < kLine * kLine; i += V::kLanes) {
            float* first = filters + (from + i / kLine) * stack.row_stride + to + i % kLine;
            transform<ToPoints<Tables::kFilter>, V>(
                [&](int row, int column, V& value) { value.load(&copy[(row * kTaps + column) * kLine * kLine + i]); },
                [=](int row, int column, const V& value) {
                  value.store(first + (row * Tables::kPoints + column) * stack.point_stride);
                });
          }
        }
      });
    });
  }

  void scatter(Range tiles, const float* sums, const float* bias, float* pixels) const {
    vectorized([=, tiling = tiling_, stack = sums_, relu = relu_, accumulates = accumulates_](auto bytes) {
      using V = Simd<float, decltype(bytes)::value>;
      const Images images = tiling.result;
      const std::int64_t line = images.width * images.channels;
      Corner at = tiling.corner(tiles.begin);
      for (std::int64_t tile = 0; tile < tiles.size(); ++tile, tiling.advance(at)) {
        float* corner = pixels + (at.sample * images.height + at.row) * line + at.column * images.channels;
        for (std::int64_t channel = 0; channel < images.channels; channel += V::kLanes) {
          V offset{};
          if (bias != nullptr) offset.load(bias + channel);
          const auto load = [=, from = sums + tile * stack.row_stride + channel](int row, int column, V& value) {
            value.load(from + (row * Tables::kPoints + column) * stack.point_stride);
          };
          transform<FromPoints<Tables::kOutputs>, V>(load, [&](int row, int column, const V& value) {
            if (at.row + row >= images.height || at.column + column >= images.width) return;
            float* to = corner + row * line + column * images.channels + channel;
            V sum{};
            if (accumulates) sum.load(to);
            sum.lanes += value.lanes + offset.lanes;
            if (relu) sum.lanes = sum.lanes < 0 ? typename V::Vector{} : sum.lanes;
            sum.store(to);
          });
        }
      }
    });
  }

  Tiling tiling_;
  bool is_turned_, has_bias_, relu_, accumulates_;
  Stack filters_, inputs_, sums_;
  int threads_ = thread_count();
};

// Each thread adds up its tiles' products at each point. Only their total is transformed back.
template <int kTaps>
class FilterGradient : public Kernel {
  using Tables = Transforms<kTaps>;

 public:
  explicit FilterGradient(const ConvolutionProblem& p)
      : tiling_(p),
        has_bias_(p.bias),
        accumulates_(p.accumulates),
        pixels_(element_count(p.y) / p.y[1]),
        strips_(p.y[1]),
        filters_(tiling_.result.channels, tiling_.source.channels),
        inputs_(tiling_.block, tiling_.source.channels),
        gradients_(tiling_.block, tiling_.result.channels) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return sizeof(float) * threads_ * part_values(); }

  void run(const Operands& operands) override {
    auto* workspace = reinterpret_cast<float*>(operands.workspace);
    const auto* dy = operands.in<float>(0);
    const int parts = tiling_.for_each_block([&](Range tiles, int part, bool is_first) {
      float* filters = workspace + part * part_values();
      float* inputs = filters + tiling_.points * filters_.point_stride;
      float* gradients = inputs + tiling_.points * inputs_.point_stride;
      gather<ToPoints<Tables::kInputs>>(tiling_, tiles, tiling_.source, tiling_.top, tiling_.left,
                                        operands.in<float>(1), inputs_, inputs);
      gather<ToPoints<Tables::kOutputs>>(tiling_, tiles, tiling_.result, 0, 0, dy, gradients_, gradients);
      const std::array ahead{tiling_.next_source(tiles, operands.in<float>(1)),
                             tiling_.lines_of({tiles.end, tiles.end + tiling_.block}, tiling_.result, dy, 0, 0)};
      multiply_at_each(tiling_.points, ahead, [&](std::int64_t point) {
        return Product<float>{gradients_.columns,
                              inputs_.columns,
                              tiles.size(),
                              {gradients + point * gradients_.point_stride, 1, gradients_.row_stride},
                              {inputs + point * inputs_.point_stride, inputs_.row_stride},
                              filters + point * filters_.point_stride,
                              filters_.row_stride,
                              !is_first};
      });
    });
    transform_back(workspace, parts, operands.out<float>(0));
    if (has_bias_) strips_.sum_into(operands.out<float>(1), dy, pixels_, accumulates_[1]);
  }

 private:
  [[nodiscard]] std::int64_t part_values() const {
    return tiling_.points * (filters_.point_stride + inputs_.point_stride + gradients_.point_stride);
  }

  void transform_back(const float* filters, int parts, float* weights) const {
    parallel_ranges(gradients_.columns, kLine, [&](Range channels, int /*part*/) {
      vectorized([=, stack = filters_, part_stride = part_values(), accumulates = accumulates_[0]](auto bytes) {
        using V = Simd<float, decltype(bytes)::value>;
        for (std::int64_t out = channels.begin; out < channels.end; ++out) {
          for (std::int64_t in = 0; in < stack.columns; in += V::kLanes) {
            const auto load = [=](int row, int column, V& sum) {
              const float* from =
                  filters + (row * Tables::kPoints + column) * stack.point_stride + out * stack.row_stride + in;
              sum.load(from);
              for (int part = 1; part < parts; ++part) {
                V term;
                term.load(from + part * part_stride);
                sum.lanes += term.lanes;
              }
            };
            transform<FromPoints<Tables::kFilter>, V>(load, [=](int row, int column, const V& value) {
              float* to = weights + ((out * kTaps + row) * kTaps + column) * stack.columns + in;
              V sum{};
              if (accumulates) sum.load(to);
              sum.lanes += value.lanes;
              sum.store(to);
            });
          }
        }
      });
    });
  }

  Tiling tiling_;
  bool has_bias_;
  std::bitset<8> accumulates_;
  std::int64_t pixels_;
  ChannelStrips<float> strips_;
  Stack filters_, inputs_, gradients_;
  int threads_ = thread_count();
};

bool suits(const ConvolutionProblem& p) {
  const Shape ones{1, 1};
  return (p.window.kernel == Shape{3, 3} || p.window.kernel == Shape{5, 5}) && p.window.stride == ones &&
         p.window.dilation == ones && p.groups == 1 && p.x[1] % kLine == 0 && p.y[1] % kLine == 0;
}

template <int kTaps>
KernelPointer make(const ConvolutionProblem& p) {
  if (p.pass == Pass::weight_gradient) return std::make_unique<FilterGradient<kTaps>>(p);
  return std::make_unique<Filtering<kTaps>>(p);
}

}  // namespace
}  // namespace winograd

KernelPointer winograd_convolution(const ConvolutionProblem& problem) {
  if (!winograd::suits(problem)) return nullptr;
  return problem.weight[2] == 3 ? winograd::make<3>(problem) : winograd::make<5>(problem);
}

bool winograd_pays(const ConvolutionProblem& problem) {
  if (!winograd::suits(problem) || vector_level() == VectorLevel::baseline) return false;
  const winograd::Tiling tiling(problem);
  // Transforming the filters takes as long as the products of about this many tiles.
  constexpr std::int64_t kFilterTiles = 24;
  const std::int64_t direct = problem.y[0] * problem.y[2] * problem.y[3] * problem.weight[2] * problem.weight[3];
  return 2 * tiling.points * (tiling.tiles + kFilterTiles * thread_count()) < direct;
}

}  // namespace tutti::cpu
