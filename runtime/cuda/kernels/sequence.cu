#include <limits>
#include <tuple>

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/rows.cuh"
#include "runtime/math/losses.h"
#include "runtime/ops/sequence.h"

namespace tutti::cuda {
namespace {

// A real step mostly shows at its first value.
template <class T>
__global__ void compare_steps(const T* x, std::int32_t* mask, std::int64_t steps, std::int64_t width, T padding) {
  for (std::int64_t step = thread_in_grid(); step < steps; step += threads_in_grid()) {
    std::int64_t equal = 0;
    while (equal < width && x[step * width + equal] == padding) ++equal;
    mask[step] = equal < width ? 1 : 0;
  }
}

template <class T>
__global__ void drop_targets(const T* from, const std::int32_t* mask, T* to, RowPacks<1> steps, T missing) {
  steps.for_each([&](std::int64_t step, std::int64_t j) {
    to[step * steps.width + j] = mask[step] != 0 ? from[step * steps.width + j] : missing;
  });
}

// A sample's steps fall into a few runs, so that counting the real ones is a small part of a thread's work.
template <class T, int N>
__global__ void spread_over_steps(const T* dy, const std::int32_t* mask, T* dx, RowPacks<N> packs, math::Divisor runs,
                                  std::int64_t steps) {
  packs.for_each([&](std::int64_t row, std::int64_t column) {
    const auto [sample, run] = runs.divide(row);
    const auto weight = step_weight<Wide<T>>(mask, sample, steps);
    const auto gradient = load<N>(dy + sample * packs.width + column);
    for (std::int64_t step = sample * steps + run; step < (sample + 1) * steps; step += runs.value()) {
      const Wide<T> part = is_real(mask, step) ? weight : 0;
      store_each<N>(dx + step * packs.width + column, [&](int i) { return part * gradient[i]; });
    }
  });
}

template <class T>
KernelPointer find_padding_in(T padding, const KernelRequest& request) {
  const std::int64_t steps = request.output(0).count();
  return make_kernel(
      [=, width = request.input(0).count() / steps, launch = launch_for(request, steps)](const Operands& operands) {
        launch(compare_steps<T>, operands.in<T>(0), operands.out<std::int32_t>(0), steps, width, padding);
      });
}

template <class T>
KernelPointer find_padding(const ops::FindPadding& op, const KernelRequest& request) {
  if (request.input(0).dtype == DType::i32) return find_padding_in(static_cast<std::int32_t>(op.padding), request);
  return find_padding_in(T(static_cast<Wide<T>>(op.padding)), request);
}

template <class T>
KernelPointer mask_targets_with(T missing, const KernelRequest& request) {
  const RowPacks<1> steps(request.input(1).count(), request.input(0).count() / request.input(1).count());
  return make_kernel([=, launch = launch_for(request, steps.count())](const Operands& operands) {
    launch(drop_targets<T>, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0), steps, missing);
  });
}

template <class T>
KernelPointer mask_targets(const ops::MaskTargets& /*op*/, const KernelRequest& request) {
  if (request.input(0).dtype == DType::i32) return mask_targets_with<std::int32_t>(math::kNoLabel, request);
  return mask_targets_with(std::numeric_limits<T>::quiet_NaN(), request);
}

template <class T>
KernelPointer mean_over_time(const ops::MeanOverTime& /*op*/, const KernelRequest& request) {
  return mean_of_rows_kernel<T>(request, request.input(0).shape[1], [](const Operands& operands) {
    return std::tuple<const T*, const std::int32_t*, const std::int32_t*>(operands.in<T>(0), nullptr,
                                                                          operands.in<std::int32_t>(1));
  });
}

template <class T>
KernelPointer mean_over_time_gradient(const ops::MeanOverTimeGradient& /*op*/, const KernelRequest& request) {
  constexpr std::int64_t kMostRuns = 8;
  const Shape& shape = request.output(0).shape;
  const math::Divisor runs(std::min(shape[1], kMostRuns));
  return with_pack_width<T>(shape[2], [&]<int N>(Width<N>) {
    const RowPacks<N> packs(shape[0] * runs.value(), shape[2]);
    return make_kernel([=, steps = shape[1], launch = launch_for(request, packs.count())](const Operands& operands) {
      launch(spread_over_steps<T, N>, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0), packs, runs,
             steps);
    });
  });
}

}  // namespace

void add_sequence_kernels(KernelTable& table) {
  table.add<ops::FindPadding>(find_padding<float>, find_padding<double>, find_padding<BFloat16>, find_padding<Float16>);
  table.add<ops::MaskTargets>(mask_targets<float>, mask_targets<double>);
  table.add<ops::MeanOverTime>(mean_over_time<float>, mean_over_time<double>, mean_over_time<BFloat16>,
                               mean_over_time<Float16>);
  table.add<ops::MeanOverTimeGradient>(mean_over_time_gradient<float>, mean_over_time_gradient<double>,
                                       mean_over_time_gradient<BFloat16>, mean_over_time_gradient<Float16>);
}

}  // namespace tutti::cuda
