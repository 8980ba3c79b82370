#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/terms.cuh"
#include "runtime/math/divisor.h"
#include "runtime/math/dropout.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/control.h"
#include "runtime/ops/elementwise.h"

namespace tutti::cuda {
namespace {

template <class T, class Function>
__global__ void activate(const T* x, T* y, std::int64_t count) {
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto values = load<N>(x + at);
    store_each<N>(y + at, [&](int i) { return Function::value(values[i]); });
  });
}

template <class T, class Function>
__global__ void apply_slope(const T* dy, const T* saved, T* dx, std::int64_t count) {
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto gradients = load<N>(dy + at);
    const auto values = load<N>(saved + at);
    store_each<N>(dx + at, [&](int i) { return gradients[i] * Function::slope(values[i]); });
  });
}

template <class T>
__global__ void multiply_values(const T* a, const T* b, T* y, std::int64_t count) {
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto left = load<N>(a + at);
    const auto right = load<N>(b + at);
    store_each<N>(y + at, [&](int i) { return left[i] * right[i]; });
  });
}

// With `zero_clears`, a factor of 0 leaves nothing even of an infinity.
template <class T>
__global__ void scale_values(const T* x, const double* factor, T* y, std::int64_t count, bool zero_clears) {
  const auto times = Wide<T>(*factor);
  const bool clears = zero_clears && times == 0;
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto values = load<N>(x + at);
    store_each<N>(y + at, [&](int i) { return clears ? 0 : values[i] * times; });
  });
}

template <class T>
__global__ void drop(const T* x, const ops::StepControl* control, T* y, std::int64_t count, math::Divisor length,
                     math::DropoutMask<Wide<T>> mask) {
  const std::int64_t first_sample = control->first_sample;
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto values = load<N>(x + at);
    const math::Division start = length.divide(at);
    std::int64_t sample = first_sample + start.quotient;
    std::int64_t place = start.remainder;
    std::uint64_t key = mask.sample_key(sample);
    store_each<N>(y + at, [&](int i) {
      if (place == length.value()) {  // a pack may straddle samples
        key = mask.sample_key(++sample);
        place = 0;
      }
      return values[i] * mask.factor(key, place++);
    });
  });
}

template <class T>
KernelPointer activation(const ops::Activation& op, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const auto kernel = math::with_activation(op.kind, []<class Function>(Function) { return &activate<T, Function>; });
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(kernel, operands.in<T>(0), operands.out<T>(0), count);
  });
}

template <class T>
KernelPointer activation_gradient(const ops::ActivationGradient& op, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const auto kernel =
      math::with_activation(op.kind, []<class Function>(Function) { return &apply_slope<T, Function>; });
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(kernel, operands.in<T>(0), operands.in<T>(1), operands.out<T>(0), count);
  });
}

template <class T>
KernelPointer sum(const ops::Sum& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const Launch launch = launch_for_packs<T>(request, count);
  const bool accumulate = request.node.accumulates[0];
  return make_kernel(
      [=](const Operands& operands) {
        const Terms<T> terms = gather_terms<T>(launch, operands.inputs, count, operands.workspace);
        launch(add_terms<T, T>, terms, operands.out<T>(0), count, accumulate);
      },
      terms_workspace_bytes<T>(request.node.inputs.size(), count));
}

template <class T>
KernelPointer multiply(const ops::Multiply& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(multiply_values<T>, operands.in<T>(0), operands.in<T>(1), operands.out<T>(0), count);
  });
}

template <class T>
KernelPointer scale(const ops::Scale& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(scale_values<T>, operands.in<T>(0), operands.in<double>(1), operands.out<T>(0), count, false);
  });
}

template <class T>
KernelPointer dropout(const ops::Dropout& op, const KernelRequest& request) {
  const std::int64_t count = request.input(0).count();
  const math::Divisor length(element_count(axes_from(request.input(0).shape, 1)));
  const math::DropoutMask<Wide<T>> mask(op.rate, op.key);
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(drop<T>, operands.in<T>(0), operands.in<ops::StepControl>(1), operands.out<T>(0), count, length, mask);
  });
}

template <class T>
KernelPointer weigh_replica(const ops::WeighReplica& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.output(0).count();
  return make_kernel([=, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    const double* weight = &operands.in<ops::StepControl>(0)->replica_weight;
    launch(scale_values<T>, operands.out<T>(0), weight, operands.out<T>(0), count, true);
  });
}

}  // namespace

void add_elementwise_kernels(KernelTable& table) {
  table.add<ops::Activation>(activation<float>, activation<double>, activation<BFloat16>, activation<Float16>);
  table.add<ops::ActivationGradient>(activation_gradient<float>, activation_gradient<double>,
                                     activation_gradient<BFloat16>, activation_gradient<Float16>);
  table.add<ops::Sum>(sum<float>, sum<double>, sum<BFloat16>, sum<Float16>);
  table.add<ops::Multiply>(multiply<float>, multiply<double>, multiply<BFloat16>, multiply<Float16>);
  table.add<ops::Scale>(scale<float>, scale<double>, scale<BFloat16>, scale<Float16>);
  table.add<ops::Dropout>(dropout<float>, dropout<double>, dropout<BFloat16>, dropout<Float16>);
  table.add<ops::WeighReplica>(weigh_replica<float>, weigh_replica<double>);
}

}  // namespace tutti::cuda
