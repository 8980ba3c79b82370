#pragma once

#include "runtime/cuda/kernels/columns.cuh"
#include "runtime/math/batch_norm.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/control.h"

// Each direction of batch norm is one pass for the sums of each channel, and one to write the result. Across ranks, the
// first pass is a node of its own.
namespace tutti::cuda {

using math::ChannelSums;

void add_batch_norm_gradient_kernels(KernelTable& table);

// The rows of x, of which the real samples' come first.
struct Rows {
  const ops::StepControl* control;
  std::int64_t per_sample, all;

  [[nodiscard]] __device__ Range real() const { return {0, control->samples * per_sample}; }
  [[nodiscard]] __device__ Range padding() const { return {real().end, all}; }

  [[nodiscard]] Rows under(const ops::StepControl* step) const { return {step, per_sample, all}; }
};

inline Rows rows_of(const Shape& x) {
  const std::int64_t per_sample = element_count(axes_from(x, 2));
  return {nullptr, per_sample, x[0] * per_sample};
}

template <class T>
struct NormParameters {
  const T* mean;
  const T* spread;  // the inverse deviation, or in evaluation the variance
  const T* weight;
  const T* bias;
  bool is_variance = false;
  T eps = 0;
};

// One thread's channels.
template <class T, int N>
struct Norm {
  Pack<T, N> mean, scale, bias;

  __device__ Norm(const Columns<N>& columns, const NormParameters<T>& parameters)
      : mean(parameters.mean == nullptr ? Pack<T, N>{} : columns.own(parameters.mean)),
        scale(columns.own(parameters.weight)),
        bias(parameters.bias == nullptr ? Pack<T, N>{} : columns.own(parameters.bias)) {
    const auto spread = columns.own(parameters.spread);
    unrolled<N>([&](int i) {
      scale[i] *= parameters.is_variance ? math::inverse_deviation(spread[i], parameters.eps) : spread[i];
    });
  }

  __device__ T operator()(T x, int i) const { return math::normalised(x, mean[i], scale[i], bias[i]); }

  // The gradient before a fused ReLU.
  [[nodiscard]] __device__ T masked(T dy, T x, int i, bool relu) const { return !relu || (*this)(x, i) > 0 ? dy : 0; }
};

template <class T, int N>
__device__ void zero_padding(const Columns<N>& columns, const Rows& rows, T* tensor) {
  columns.for_each_row(rows.padding(), [&](std::int64_t at) { store<N>(tensor + at, {}); });
}

}  // namespace tutti::cuda
