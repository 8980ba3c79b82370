#include "runtime/ops/elementwise.h"

#include "runtime/cpu/block_sum.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/dropout.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer activation(const ops::Activation& op, const KernelRequest& request) {
  return math::with_activation(op.kind, [&]<class Function>(Function) {
    return make_kernel([count = request.input(0).count()](const Operands& operands) {
      const T* x = operands.in<T>(0);
      T* y = operands.out<T>(0);
      for_each_value(count, [=](std::int64_t i) { y[i] = Function::value(x[i]); });
    });
  });
}

template <class T>
KernelPointer activation_gradient(const ops::ActivationGradient& op, const KernelRequest& request) {
  return math::with_activation(op.kind, [&]<class Function>(Function) {
    return make_kernel([count = request.input(0).count()](const Operands& operands) {
      const T* dy = operands.in<T>(0);
      const T* saved = operands.in<T>(1);
      T* dx = operands.out<T>(0);
      for_each_value(count, [=](std::int64_t i) { dx[i] = dy[i] * Function::slope(saved[i]); });
    });
  });
}

template <class T>
KernelPointer sum(const ops::Sum& /*op*/, const KernelRequest& request) {
  return make_kernel(
      [count = request.input(0).count(), accumulate = request.node.accumulates[0]](const Operands& operands) {
        const std::span<const std::byte* const> terms = operands.inputs;
        T* y = operands.out<T>(0);
        parallel_pieces(count, kValuesPerThread, [&](Range range, int /*thread*/) {
          vectorized([=](auto) {
            if (accumulate) {
              BlockSum<T>::for_each(terms, range.begin, range.end, [=](std::int64_t i, T total) { y[i] += total; });
            } else {
              BlockSum<T>::for_each(terms, range.begin, range.end, [=](std::int64_t i, T total) { y[i] = total; });
            }
          });
        });
      });
}

template <class T>
KernelPointer multiply(const ops::Multiply& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.input(0).count()](const Operands& operands) {
    const T* a = operands.in<T>(0);
    const T* b = operands.in<T>(1);
    T* y = operands.out<T>(0);
    for_each_value(count, [=](std::int64_t i) { y[i] = a[i] * b[i]; });
  });
}

template <class T>
KernelPointer scale(const ops::Scale& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.input(0).count()](const Operands& operands) {
    const T* x = operands.in<T>(0);
    const auto factor = T(*operands.in<double>(1));
    T* y = operands.out<T>(0);
    for_each_value(count, [=](std::int64_t i) { y[i] = x[i] * factor; });
  });
}

template <class T>
KernelPointer dropout(const ops::Dropout& op, const KernelRequest& request) {
  const std::int64_t samples = request.input(0).shape[0];
  const std::int64_t length = request.input(0).count() / samples;
  return make_kernel([=, mask = math::DropoutMask<T>(op.rate, op.key)](const Operands& operands) {
    const T* x = operands.in<T>(0);
    T* y = operands.out<T>(0);
    const std::int64_t first_sample = operands.in<ops::StepControl>(1)->first_sample;
    for_each_row(samples, rows_per_thread(length), [=](std::int64_t sample) {
      const std::uint64_t sample_key = mask.sample_key(first_sample + sample);
      for_lanes(0, length,
                [&](std::int64_t i) { y[sample * length + i] = x[sample * length + i] * mask.factor(sample_key, i); });
    });
  });
}

template <class T>
KernelPointer normalize(const ops::Normalize& op, const KernelRequest& request) {
  const std::int64_t runs = request.input(0).shape[0] * std::ssize(op.mean);
  return make_kernel([op, runs, length = request.input(0).count() / runs](const Operands& operands) {
    for_each_row(runs, rows_per_thread(length), [&op, &operands, length](std::int64_t run) {
      const std::uint8_t* x = operands.in<std::uint8_t>(0) + run * length;
      T* y = operands.out<T>(0) + run * length;
      const double mean = op.mean[run % op.mean.size()];
      const double gain = op.gain[run % op.gain.size()];
      for_lanes(0, length, [=](std::int64_t i) { y[i] = T((x[i] - mean) * gain); });
    });
  });
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add<ops::Activation>(activation<float>, activation<double>);
  table.add<ops::ActivationGradient>(activation_gradient<float>, activation_gradient<double>);
  table.add<ops::Normalize>(normalize<float>, normalize<double>);
  table.add<ops::Sum>(sum<float>, sum<double>);
  table.add<ops::Multiply>(multiply<float>, multiply<double>);
  table.add<ops::Scale>(scale<float>, scale<double>);
  table.add<ops::Dropout>(dropout<float>, dropout<double>);
}

}  // namespace tutti::cpu
