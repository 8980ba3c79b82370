#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/kernels/winograd_tiling.h"

namespace tutti::cpu::winograd {
namespace {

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
    parallel_pieces(tiling_.tiles, kTilesPerThread, tiling_.block, [&](Range tiles, int thread) {
      float* inputs = filters + tiling_.points * filters_.point_stride + thread * part_values();
      float* sums = inputs + tiling_.points * inputs_.point_stride;
      gather<ToPoints<Tables::kInputs>>(tiling_, tiles, tiling_.source, tiling_.top, tiling_.left,
                                        operands.in<float>(0), inputs_, inputs);
      const std::array ahead{tiling_.lines_of(tiles, tiling_.result, operands.out<float>(0), 0, 0),
                             tiling_.next_source(tiles, operands.in<float>(0))};
      multiply_at_each(tiling_.points, ahead, [&](std::int64_t point) {
        return Product<float>{tiles.size(),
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

}  // namespace

KernelPointer filtering(const ConvolutionProblem& problem) {
  if (problem.weight[2] == 3) return std::make_unique<Filtering<3>>(problem);
  return std::make_unique<Filtering<5>>(problem);
}

}  // namespace tutti::cpu::winograd
