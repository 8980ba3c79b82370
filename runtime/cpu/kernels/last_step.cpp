#include "runtime/ops/last_step.h"

#include "runtime/cpu/kernels/recurrent.h"

namespace tutti::cpu::recurrent {
namespace {

// body(sample, direction, start of its part in y)
template <class Body>
void for_each_part(const ops::LastStepSizes& size, std::int64_t values_per_sample, Body body) {
  parallel_ranges(size.samples, rows_per_thread(values_per_sample), [&](Range samples, int /*part*/) {
    for (std::int64_t part = samples.begin * size.directions; part < samples.end * size.directions; ++part) {
      body(part / size.directions, part % size.directions, part * size.width);
    }
  });
}

template <class T>
KernelPointer last_step(const ops::LastStep& op, const KernelRequest& request) {
  return make_kernel([size = ops::LastStepSizes(op, request.input(0))](const Operands& operands) {
    for_each_part(size, size.width, [&](std::int64_t sample, std::int64_t direction, std::int64_t start) {
      const std::int64_t step = size.last(operands.in<std::int32_t>(1), sample, direction);
      T* y = operands.out<T>(0) + start;
      if (step < 0) {
        std::fill_n(y, size.width, T(0));
      } else {
        std::copy_n(operands.in<T>(0) + size.start(sample, step, direction), size.width, y);
      }
    });
  });
}

template <class T>
KernelPointer last_step_gradient(const ops::LastStepGradient& op, const KernelRequest& request) {
  return make_kernel([size = ops::LastStepSizes(op, request.output(0))](const Operands& operands) {
    T* dx = operands.out<T>(0);
    for_each_part(size, size.steps * size.width, [&](std::int64_t sample, std::int64_t direction, std::int64_t start) {
      if (direction == 0) std::fill(dx + size.start(sample, 0, 0), dx + size.start(sample + 1, 0, 0), T(0));
      const std::int64_t step = size.last(operands.in<std::int32_t>(1), sample, direction);
      if (step >= 0) std::copy_n(operands.in<T>(0) + start, size.width, dx + size.start(sample, step, direction));
    });
  });
}

}  // namespace

void add_last_step_kernels(KernelTable& table) {
  table.add<ops::LastStep>(last_step<float>, last_step<double>);
  table.add<ops::LastStepGradient>(last_step_gradient<float>, last_step_gradient<double>);
}

}  // namespace tutti::cpu::recurrent
