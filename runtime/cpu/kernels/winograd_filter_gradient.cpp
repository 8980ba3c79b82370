#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/kernels/winograd_tiling.h"

namespace tutti::cpu::winograd {
namespace {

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
    const auto add_block = [&](Range tiles, int part, bool is_first) {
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
    };
    const int parts = parallel_ranges(tiling_.tiles, kTilesPerThread, [&](Range own, int part) {
      for_each_piece(own, tiling_.block, [&](Range tiles) { add_block(tiles, part, tiles.begin == own.begin); });
    });
    transform_back(workspace, parts, operands.out<float>(0));
    if (has_bias_) strips_.sum_into(operands.out<float>(1), dy, pixels_, accumulates_[1]);
  }

 private:
  [[nodiscard]] std::int64_t part_values() const {
    return tiling_.points * (filters_.point_stride + inputs_.point_stride + gradients_.point_stride);
  }

  void transform_back(const float* filters, int parts, float* weights) const {
    const std::int64_t grain = rows_per_thread(parts * tiling_.points * inputs_.columns);
    parallel_ranges(gradients_.columns, grain, [&](Range channels, int /*part*/) {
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

}  // namespace

KernelPointer filter_gradient(const ConvolutionProblem& problem) {
  if (problem.weight[2] == 3) return std::make_unique<FilterGradient<3>>(problem);
  return std::make_unique<FilterGradient<5>>(problem);
}

}  // namespace tutti::cpu::winograd
