#include "runtime/ops/sequence.h"

#include <limits>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/rows.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/half.h"
#include "runtime/math/losses.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer find_padding_in(T padding, const KernelRequest& request) {
  const std::int64_t steps = request.output(0).count();
  return make_kernel([=, width = request.input(0).count() / steps](const Operands& operands) {
    for_each_row(
        steps, rows_per_thread(width),
        [=, x = operands.in<T>(0), mask = operands.out<std::int32_t>(0)](std::int64_t step) {
          mask[step] =
              std::any_of(x + step * width, x + (step + 1) * width, [=](T value) { return value != padding; }) ? 1 : 0;
        });
  });
}

template <class T>
KernelPointer find_padding(const ops::FindPadding& op, const KernelRequest& request) {
  if (request.input(0).dtype == DType::i32) return find_padding_in(static_cast<std::int32_t>(op.padding), request);
  return find_padding_in(T(static_cast<math::Wide<T>>(op.padding)), request);
}

template <class T>
KernelPointer mask_targets_with(T missing, const KernelRequest& request) {
  const std::int64_t steps = request.input(1).count();
  return make_kernel([=, width = request.input(0).count() / steps](const Operands& operands) {
    const auto* mask = operands.in<std::int32_t>(1);
    for_each_row(steps, rows_per_thread(width),
                 [=, from = operands.in<T>(0), to = operands.out<T>(0)](std::int64_t step) {
                   for (std::int64_t i = step * width; i < (step + 1) * width; ++i)
                     to[i] = mask[step] != 0 ? from[i] : missing;
                 });
  });
}

template <class T>
KernelPointer mask_targets(const ops::MaskTargets& /*op*/, const KernelRequest& request) {
  if (request.input(0).dtype == DType::i32) return mask_targets_with<std::int32_t>(math::kNoLabel, request);
  return mask_targets_with(std::numeric_limits<T>::quiet_NaN(), request);
}

template <class T>
KernelPointer mean_over_time(const ops::MeanOverTime& /*op*/, const KernelRequest& request) {
  const Shape& shape = request.input(0).shape;
  return make_kernel([samples = shape[0], steps = shape[1], width = shape[2]](const Operands& operands) {
    const auto* mask = operands.in<std::int32_t>(1);
    for_each_row(
        samples, rows_per_thread(steps * width), [=, x = operands.in<T>(0), y = operands.out<T>(0)](std::int64_t n) {
          mean_of_rows(y + n * width, width, mask, n, steps, [=](std::int64_t step) { return x + step * width; });
        });
  });
}

template <class T>
KernelPointer mean_over_time_gradient(const ops::MeanOverTimeGradient& /*op*/, const KernelRequest& request) {
  const Shape& shape = request.output(0).shape;
  return make_kernel([samples = shape[0], steps = shape[1], width = shape[2]](const Operands& operands) {
    const auto* mask = operands.in<std::int32_t>(1);
    for_each_row(samples, rows_per_thread(steps * width),
                 [=, dy = operands.in<T>(0), dx = operands.out<T>(0)](std::int64_t n) {
                   const T weight = step_weight<T>(mask, n, steps);
                   for (std::int64_t step = n * steps; step < (n + 1) * steps; ++step) {
                     const T part = is_real(mask, step) ? weight : 0;
                     for_lanes(0, width, [=](std::int64_t j) { dx[step * width + j] = part * dy[n * width + j]; });
                   }
                 });
  });
}

}  // namespace

void add_sequence_kernels(KernelTable& table) {
  table.add<ops::FindPadding>(find_padding<float>, find_padding<double>, find_padding<math::BFloat16>,
                              find_padding<math::Float16>);
  table.add<ops::MaskTargets>(mask_targets<float>, mask_targets<double>);
  table.add<ops::MeanOverTime>(mean_over_time<float>, mean_over_time<double>);
  table.add<ops::MeanOverTimeGradient>(mean_over_time_gradient<float>, mean_over_time_gradient<double>);
}

}  // namespace tutti::cpu
