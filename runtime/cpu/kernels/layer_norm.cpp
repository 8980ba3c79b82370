#include "runtime/ops/layer_norm.h"

#include <cmath>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/partial_sums.h"
#include "runtime/math/half.h"

namespace tutti::cpu {
namespace {

template <class T, class Y>
KernelPointer forward_to(const ops::LayerNorm& op, const KernelRequest& request) {
  const std::int64_t rows = request.output(1).shape[0];
  const std::int64_t width = request.input(1).count();
  return make_kernel([=, eps = T(op.eps)](const Operands& operands) {
    const T* weight = operands.in<T>(1);
    const T* bias = operands.in<T>(2);
    for_each_row(rows, rows_per_thread(width), [=, &operands](std::int64_t row) {
      const T* x = operands.in<T>(0) + row * width;
      Y* y = operands.out<Y>(0) + row * width;
      const T mean = sum_lanes<T>(width, [=](std::int64_t i) { return x[i]; }) / T(width);
      const T variance = sum_lanes<T>(width, [=](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / T(width);
      const T gain = 1 / std::sqrt(variance + eps);
      operands.out<T>(1)[2 * row] = mean;
      operands.out<T>(1)[2 * row + 1] = gain;
      if (bias == nullptr)
        return for_lanes(0, width, [=](std::int64_t i) { y[i] = Y((x[i] - mean) * gain * weight[i]); });
      for_lanes(0, width, [=](std::int64_t i) { y[i] = Y((x[i] - mean) * gain * weight[i] + bias[i]); });
    });
  });
}

// One pass over memory. Each thread adds up the parameters' gradients for its rows, as dweight then dbias.
template <class T, class Y>
class Gradient : public Kernel {
 public:
  explicit Gradient(const KernelRequest& request)
      : rows_(request.input(Op::kSaved).shape[0]),
        width_(request.input(Op::kWeight).count()),
        part_size_(spaced_apart<T>(2 * width_)),
        accumulates_(request.node.accumulates) {}

  [[nodiscard]] std::size_t workspace_bytes() const override {
    return thread_count() * part_size_ * (sizeof(double) + sizeof(T));
  }

  void run(const Operands& operands) override {
    auto* totals = reinterpret_cast<double*>(operands.workspace);
    auto* partials = reinterpret_cast<T*>(totals + thread_count() * part_size_);
    const int parts = parallel_ranges(rows_, rows_per_thread(width_), [&](Range rows, int part) {
      vectorized([&](auto) { run_rows(operands, rows, partials + part * part_size_, totals + part * part_size_); });
    });
    add_up_parts(totals, 2 * width_, part_size_, parts);
    for (const int output : {1, 2}) {
      T* gradient = operands.out<T>(output);
      for (std::int64_t i = 0; gradient != nullptr && i < width_; ++i) {
        gradient[i] = T(totals[(output - 1) * width_ + i]) + (accumulates_[output] ? gradient[i] : 0);
      }
    }
  }

 private:
  using Op = ops::LayerNormGradient;
  static constexpr std::int64_t kRowsPerPartial = 64;  // then the sums move into doubles, which bounds the rounding

  void run_rows(const Operands& operands, Range rows, T* partial, double* total) const {
    std::fill_n(total, 2 * width_, 0.0);
    for (std::int64_t first = rows.begin; first < rows.end; first += kRowsPerPartial) {
      std::fill_n(partial, 2 * width_, T(0));
      for (std::int64_t row = first; row < std::min(first + kRowsPerPartial, rows.end); ++row) {
        run_row(operands, row, partial, partial + width_);
      }
      for_lanes(0, 2 * width_, [=](std::int64_t i) { total[i] += partial[i]; });
    }
  }

  void run_row(const Operands& operands, std::int64_t row, T* dweight, T* dbias) const {
    const std::int64_t width = width_;
    const Y* dy = operands.in<Y>(Op::kDy) + row * width;
    const T* x = operands.in<T>(Op::kX) + row * width;
    const T* weight = operands.in<T>(Op::kWeight);
    const T mean = operands.in<T>(Op::kSaved)[2 * row];
    const T gain = operands.in<T>(Op::kSaved)[2 * row + 1];
    const auto normal = [=](std::int64_t i) { return (x[i] - mean) * gain; };
    for_lanes(0, width, [=](std::int64_t i) {
      dweight[i] += dy[i] * normal(i);
      dbias[i] += dy[i];
    });
    if (operands.outputs[0] == nullptr) return;

    const T shift = sum_lanes<T>(width, [=](std::int64_t i) { return dy[i] * weight[i]; }) / T(width);
    const T tilt = sum_lanes<T>(width, [=](std::int64_t i) { return dy[i] * weight[i] * normal(i); }) / T(width);
    const auto gradient = [=](std::int64_t i) { return (dy[i] * weight[i] - shift - normal(i) * tilt) * gain; };
    T* dx = operands.out<T>(0) + row * width;
    if (accumulates_[0]) return for_lanes(0, width, [=](std::int64_t i) { dx[i] += gradient(i); });
    for_lanes(0, width, [=](std::int64_t i) { dx[i] = gradient(i); });
  }

  std::int64_t rows_, width_, part_size_;
  std::bitset<8> accumulates_;
};

KernelPointer forward(const ops::LayerNorm& op, const KernelRequest& request) {
  return math::with_stored_float_type(request.output(0).dtype,
                                      [&]<class Y>(Y) { return forward_to<math::Wide<Y>, Y>(op, request); });
}

KernelPointer gradient(const ops::LayerNormGradient& /*op*/, const KernelRequest& request) {
  if (is_half(request.input(ops::LayerNormGradient::kX).dtype)) return nullptr;  // it is widened
  return math::with_stored_float_type(request.dtype(), [&]<class Y>(Y) -> KernelPointer {
    return std::make_unique<Gradient<math::Wide<Y>, Y>>(request);
  });
}

}  // namespace

void add_layer_norm_kernels(KernelTable& table) {
  table.add<ops::LayerNorm>(forward, forward);
  table.add<ops::LayerNormGradient>(gradient, gradient, gradient, gradient);
}

}  // namespace tutti::cpu
