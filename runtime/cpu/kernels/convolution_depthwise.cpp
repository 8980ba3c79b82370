// With one filter for each channel, the vector lanes take channels and nothing is summed across them.

#include <numeric>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/kernels/convolution.h"

namespace tutti::cpu {
namespace {

using Pass = ConvolutionProblem::Pass;

// Along one axis, the taps that reach each written position, and what they read.
struct Reach {
  struct Run {
    std::int64_t tap = 0, source = 0, count = 0;
  };

  std::int64_t sources = 1, taps = 1;
  std::int64_t tap_step = 1, source_step = 1;
  std::vector<Run> runs{{0, 0, 1}};

  Reach() = default;

  Reach(const ConvolutionProblem& problem, std::size_t axis) : taps(problem.window.kernel[axis]) {
    const bool is_reversed = problem.pass == Pass::input_gradient;
    const std::int64_t stride = problem.window.stride[axis];
    const std::int64_t dilation = problem.window.dilation[axis];
    const std::int64_t padding = problem.window.padding[axis];
    sources = (is_reversed ? problem.y : problem.x)[2 + axis];
    tap_step = is_reversed ? stride / std::gcd(stride, dilation) : 1;
    source_step = is_reversed ? -dilation / std::gcd(stride, dilation) : dilation;
    runs.assign((is_reversed ? problem.x : problem.y)[2 + axis], {});
    for (std::int64_t at = 0; Run & run : runs) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const std::int64_t distance = at + padding - tap * dilation;
        const std::int64_t source = is_reversed ? distance / stride : at * stride - padding + tap * dilation;
        if (source < 0 || source >= sources || (is_reversed && distance % stride != 0)) continue;
        run = run.count == 0 ? Run{tap, source, 1} : Run{run.tap, run.source, run.count + 1};
      }
      ++at;
    }
  }
};

// body(sums, first channel) for runs of channels, each as wide as some registers.
template <int kBytes, class Body>
void for_channel_runs(std::int64_t channels, Body body) {
  using V = Simd<float, kBytes>;
  std::int64_t first = 0;
  const auto take = [&]<class Sums>(Sums) {
    constexpr auto kWidth = static_cast<std::int64_t>(sizeof(Sums) / sizeof(float));
    for (; first + kWidth <= channels; first += kWidth) body(Sums{}, first);
  };
  take(std::array<V, 8>{});
  take(std::array<V, 4>{});
  take(std::array<V, 2>{});
  take(std::array<V, 1>{});
  if constexpr (kBytes > 32) take(std::array<Simd<float, 32>, 1>{});
  if constexpr (kBytes > 16) take(std::array<Simd<float, 16>, 1>{});
  take(std::array<Simd<float, sizeof(float)>, 1>{});
}

// body(sum, offset) for each register.
template <class V, std::size_t kCount, class Body>
void for_each_sum(std::array<V, kCount>& sums, Body body) {
  unrolled<kCount>([&, first = sums.data()](int i) { body(first[i], i * V::kLanes); });
}

template <class Sums>
void add_products(Sums& sums, const float* a, const float* b) {
  for_each_sum(sums, [=]<class V>(V& sum, int offset) {
    V x;
    V y;
    x.load(a + offset);
    y.load(b + offset);
    sum.lanes += x.lanes * y.lanes;
  });
}

class Depthwise : public Kernel {
 public:
  explicit Depthwise(const ConvolutionProblem& problem)
      : problem_(problem), channels_(problem.x[1]), taps_(element_count(problem.window.kernel)), strips_(channels_) {
    const std::size_t axes = problem.window.kernel.size();
    for (std::size_t axis = 0; axis < axes; ++axis) reach_.at(3 - axes + axis) = Reach(problem, axis);
    const Reach& along = reach_[2];
    readers_.resize(along.taps);
    for (std::int64_t at = 0; problem.pass == Pass::weight_gradient && at < std::ssize(along.runs); ++at) {
      for (std::int64_t i = 0; i < along.runs[at].count; ++i) {
        Reach::Run& readers = readers_[along.runs[at].tap + i];
        if (readers.count++ == 0) readers = {at, along.runs[at].source + i * along.source_step, 1};
      }
    }
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return thread_count() * table_values() * sizeof(float); }

  void run(const Operands& operands) override {
    auto* table = reinterpret_cast<float*>(operands.workspace);  // [taps, channels]
    const std::int64_t lines = problem_.x[0] * std::ssize(reach_[0].runs) * std::ssize(reach_[1].runs);
    const std::int64_t grain = rows_per_thread(std::ssize(reach_[2].runs) * channels_);
    if (problem_.pass == Pass::weight_gradient) return find_weight_gradient(operands, lines, grain, table);
    vectorized([&](auto bytes) {
      copy_matrix<decltype(bytes)::value, float>({operands.in<float>(1), 1, taps_}, taps_, channels_, table, channels_);
    });
    parallel_pieces(lines, grain, [&](Range range, int /*thread*/) {
      vectorized([&](auto bytes) {
        for (std::int64_t line = range.begin; line < range.end; ++line) {
          filter_line<decltype(bytes)::value>(operands, table, line);
        }
      });
    });
  }

 private:
  [[nodiscard]] std::int64_t table_values() const { return spaced_apart<float>(taps_ * channels_); }

  // body(the first tap of a line of the filter, the first pixel of the line that it reads)
  template <class Body>
  void for_each_source_line(std::int64_t sample, const Reach::Run& planes, const Reach::Run& lines, Body body) const {
    const auto& [depth, height, width] = reach_;
    for (std::int64_t i = 0; i < planes.count; ++i) {
      const std::int64_t plane = sample * depth.sources + planes.source + i * depth.source_step;
      for (std::int64_t j = 0; j < lines.count; ++j) {
        body(((planes.tap + i * depth.tap_step) * height.taps + lines.tap + j * height.tap_step) * width.taps,
             (plane * height.sources + lines.source + j * height.source_step) * width.sources);
      }
    }
  }

  [[nodiscard]] std::tuple<std::int64_t, Reach::Run, Reach::Run> locate(std::int64_t line) const {
    const std::int64_t plane = line / std::ssize(reach_[1].runs);
    return {plane / std::ssize(reach_[0].runs), reach_[0].runs[plane % reach_[0].runs.size()],
            reach_[1].runs[line % reach_[1].runs.size()]};
  }

  template <int kBytes>
  void filter_line(const Operands& operands, const float* table, std::int64_t line) const {
    const std::int64_t channels = channels_;
    const Reach& along = reach_[2];
    const auto place = locate(line);
    const auto* source = operands.in<float>(0);
    const float* bias = problem_.bias ? operands.in<float>(2) : nullptr;
    const std::int64_t source_step = along.source_step * channels;
    const std::int64_t tap_step = along.tap_step * channels;
    for_channel_runs<kBytes>(channels, [&](const auto zeros, std::int64_t first) {
      float* y = operands.out<float>(0) + line * std::ssize(along.runs) * channels + first;
      for (const Reach::Run run : along.runs) {
        auto sums = zeros;
        if (const float* start = problem_.accumulates[0] ? y : (bias == nullptr ? nullptr : bias + first)) {
          for_each_sum(sums, [=](auto& sum, int offset) { sum.load(start + offset); });
        }
        const auto add_line = [&](std::int64_t tap, std::int64_t pixel) {
          const float* x = source + (pixel + run.source) * channels + first;
          const float* weight = table + (tap + run.tap) * channels + first;
          for (std::int64_t i = 0; i < run.count; ++i) add_products(sums, x + i * source_step, weight + i * tap_step);
        };
        for_each_source_line(std::get<0>(place), std::get<1>(place), std::get<2>(place), add_line);
        if (problem_.relu) for_each_sum(sums, [](auto& sum, int) { sum.lanes = sum.lanes < 0 ? 0 : sum.lanes; });
        for_each_sum(sums, [=](auto& sum, int offset) { sum.store(y + offset); });
        y += channels;
      }
    });
  }

  template <int kBytes>
  void add_line_to_gradient(const Operands& operands, float* table, std::int64_t line) const {
    const std::int64_t channels = channels_;
    const std::int64_t step = problem_.window.stride.back() * channels;
    const auto place = locate(line);
    for_channel_runs<kBytes>(channels, [&](const auto zeros, std::int64_t first) {
      const float* dy_line = operands.in<float>(0) + line * std::ssize(reach_[2].runs) * channels + first;
      const auto add_line = [&](std::int64_t tap, std::int64_t pixel) {
        for (const auto [reader, source, count] : readers_) {
          auto sums = zeros;
          const float* dy = dy_line + reader * channels;
          const float* x = operands.in<float>(1) + (pixel + source) * channels + first;
          for (std::int64_t i = 0; i < count; ++i) add_products(sums, dy + i * channels, x + i * step);
          for_each_sum(sums, [total = table + tap++ * channels + first]<class V>(V& sum, int offset) {
            V earlier;
            earlier.load(total + offset);
            sum.lanes += earlier.lanes;
            sum.store(total + offset);
          });
        }
      };
      for_each_source_line(std::get<0>(place), std::get<1>(place), std::get<2>(place), add_line);
    });
  }

  void find_weight_gradient(const Operands& operands, std::int64_t lines, std::int64_t grain, float* tables) {
    const int parts = parallel_ranges(lines, grain, [&](Range range, int part) {
      float* table = tables + part * table_values();
      std::fill_n(table, taps_ * channels_, 0.0F);
      vectorized([&](auto bytes) {
        for (std::int64_t line = range.begin; line < range.end; ++line) {
          add_line_to_gradient<decltype(bytes)::value>(operands, table, line);
        }
      });
    });
    for_each_row(channels_, rows_per_thread(parts * taps_), [&](std::int64_t c) {
      for (std::int64_t tap = 0; tap < taps_; ++tap) {
        float& dweight = operands.out<float>(0)[c * taps_ + tap];
        if (!problem_.accumulates[0]) dweight = 0;
        for (int part = 0; part < parts; ++part) dweight += tables[part * table_values() + tap * channels_ + c];
      }
    });
    if (!problem_.bias) return;
    strips_.sum_into(operands.out<float>(1), operands.in<float>(0), element_count(problem_.y) / channels_,
                     problem_.accumulates[1]);
  }

  ConvolutionProblem problem_;
  std::int64_t channels_, taps_;
  std::array<Reach, 3> reach_;
  std::vector<Reach::Run>
      readers_;  // for each tap of a line: the first output that it reaches, its source, and how many
  ChannelStrips<float> strips_;
};

}  // namespace

KernelPointer depthwise_convolution(const ConvolutionProblem& problem) {
  const bool suits = problem.groups > 1 && problem.groups == problem.x[1] && problem.groups == problem.y[1];
  return suits ? std::make_unique<Depthwise>(problem) : nullptr;
}

}  // namespace tutti::cpu
