#include <algorithm>

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/ops/sweep.h"

namespace tutti::cpu {
namespace {

// A row of the patch matrix holds what one output pixel sees of one group: [taps, group's input channels]. That is also
// the order of a channels_last weight, so each pass is one product for each group and run of rows.
template <class T>
class Im2colConvolution : public Kernel {
 public:
  explicit Im2colConvolution(const ConvolutionProblem& problem)
      : problem_(problem),
        sweep_(problem.window, problem.x, problem.y),
        in_(problem.x[1]),
        out_(problem.y[1]),
        group_in_(in_ / problem.groups),
        group_out_(out_ / problem.groups),
        patch_(sweep_.taps() * group_in_),
        rows_(problem.y[0] * sweep_.output_pixels()),
        rows_per_run_(std::min(rows_, std::max<std::int64_t>(256, kValuesPerRun * thread_count() / patch_))),
        strips_(out_) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return gemm_workspace_bytes() + static_cast<std::size_t>(rows_per_run_ * patch_) * sizeof(T);
  }

  [[nodiscard]] std::string_view slow_path() const override {
    return sizeof(T) == sizeof(double) ? "im2col, since oneDNN has no fp64"
                                       : "im2col, since oneDNN has no fast kernel for this shape";
  }

  void run(const Operands& operands) override {
    switch (problem_.pass) {
      case ConvolutionProblem::Pass::forward:
        return forward(operands);
      case ConvolutionProblem::Pass::input_gradient:
        return input_gradient(operands);
      case ConvolutionProblem::Pass::weight_gradient:
        return weight_gradient(operands);
    }
  }

 private:
  static constexpr std::int64_t kValuesPerRun = 1 << 17;

  void forward(const Operands& operands) {
    T* y = operands.out<T>(0);
    for_each_run(operands, [&](Range rows, std::int64_t group, T* patches) {
      gather(operands.in<T>(0), rows, group, patches);
      const Matrix<T> weight{operands.in<T>(1) + group * group_out_ * patch_, patch_};
      gemm(Product<T>{rows.size(),
                      group_out_,
                      patch_,
                      {patches, patch_},
                      weight.transposed(),
                      y + y_offset(rows, group),
                      out_,
                      false},
           operands.workspace);
    });
    apply_bias_and_relu(y, rows_, out_, operands.in<T>(2), problem_.relu);
  }

  void input_gradient(const Operands& operands) {
    T* dx = operands.out<T>(0);
    if (!problem_.accumulates[0]) std::fill_n(dx, element_count(problem_.x), T(0));
    for_each_run(operands, [&](Range rows, std::int64_t group, T* patches) {
      const Matrix<T> dy{operands.in<T>(0) + y_offset(rows, group), out_};
      const Matrix<T> weight{operands.in<T>(1) + group * group_out_ * patch_, patch_};
      gemm(Product<T>{rows.size(), patch_, group_out_, dy, weight, patches, patch_, false}, operands.workspace);
      scatter(patches, rows, group, dx);
    });
  }

  void weight_gradient(const Operands& operands) {
    for_each_run(operands, [&](Range rows, std::int64_t group, T* patches) {
      gather(operands.in<T>(1), rows, group, patches);
      const Matrix<T> dy{operands.in<T>(0) + y_offset(rows, group), out_};
      gemm(Product<T>{group_out_,
                      patch_,
                      rows.size(),
                      dy.transposed(),
                      {patches, patch_},
                      operands.out<T>(0) + group * group_out_ * patch_,
                      patch_,
                      problem_.accumulates[0] || rows.begin > 0},
           operands.workspace);
    });
    if (problem_.bias) strips_.sum_into(operands.out<T>(1), operands.in<T>(0), rows_, problem_.accumulates[1]);
  }

  template <class Body>
  void for_each_run(const Operands& operands, Body body) const {
    T* patches = reinterpret_cast<T*>(operands.workspace + gemm_workspace_bytes());
    for (std::int64_t first = 0; first < rows_; first += rows_per_run_) {
      for (std::int64_t group = 0; group < problem_.groups; ++group) {
        body(Range{first, std::min(first + rows_per_run_, rows_)}, group, patches);
      }
    }
  }

  [[nodiscard]] std::int64_t y_offset(Range rows, std::int64_t group) const {
    return rows.begin * out_ + group * group_out_;
  }

  // body(offset in the row, offset in x) for each tap of a row that falls inside the image.
  template <class Body>
  void for_each_tap(std::int64_t row, std::int64_t group, Body body) const {
    const std::int64_t first_pixel = row / sweep_.output_pixels() * sweep_.input_pixels();
    sweep_.for_each_tap(sweep_.output_position(row % sweep_.output_pixels()),
                        [&](std::int64_t tap, std::int64_t pixel) {
                          body(tap * group_in_, (first_pixel + pixel) * in_ + group * group_in_);
                        });
  }

  void gather(const T* x, Range rows, std::int64_t group, T* patches) const {
    for_each_row(rows.size(), rows_per_thread(patch_), [=, this](std::int64_t index) {
      T* row = patches + index * patch_;
      std::fill_n(row, patch_, T(0));
      for_each_tap(rows.begin + index, group,
                   [&](std::int64_t to, std::int64_t from) { std::copy_n(x + from, group_in_, row + to); });
    });
  }

  // Patches overlap, so threads split the channels instead of the rows.
  void scatter(const T* patches, Range rows, std::int64_t group, T* dx) const {
    parallel_ranges(group_in_, 16, [&](Range channels, int /*part*/) {
      vectorized([=, this](auto) {
        for (std::int64_t index = 0; index < rows.size(); ++index) {
          const T* row = patches + index * patch_;
          for_each_tap(rows.begin + index, group, [&](std::int64_t from, std::int64_t to) {
            for_lanes(channels.begin, channels.end, [&](std::int64_t c) { dx[to + c] += row[from + c]; });
          });
        }
      });
    });
  }

  ConvolutionProblem problem_;
  ops::Sweep sweep_;
  std::int64_t in_, out_, group_in_, group_out_, patch_, rows_, rows_per_run_;
  ChannelStrips<T> strips_;
};

}  // namespace

KernelPointer im2col_convolution(const ConvolutionProblem& problem, DType dtype) {
  return with_float_type(dtype,
                         [&]<class T>(T) -> KernelPointer { return std::make_unique<Im2colConvolution<T>>(problem); });
}

}  // namespace tutti::cpu
