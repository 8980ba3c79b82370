#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/math/outer_step.h"
#include "runtime/ops/averaging.h"
#include "runtime/ops/control.h"

namespace tutti::cuda {
namespace {

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_or_zero(const T* tensor, std::int64_t at) {
  return tensor == nullptr ? Pack<T, N>{} : load<N>(tensor + at);
}

template <class T>
__global__ void weigh_change(const ops::StepControl* control, const T* parameters, const T* anchor, T* change,
                             std::int64_t count) {
  const auto weight = T(control->replica_weight);
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto to = load<N>(parameters + at);
    const auto from = load_or_zero<N>(anchor, at);
    store_each<N>(change + at, [&](int i) { return weight * (to[i] - from[i]); });
  });
}

template <class T>
__global__ void adopt(double* sums, const ops::StepControl* control, math::OuterStep<T> step, const T* change,
                      T* parameters, T* anchor, T* velocity, std::int64_t count) {
  Pack<double, 2> drift{};
  for_each_pack<kPackSize<T>>(count, [&]<int N>(std::int64_t at, Width<N>) {
    const auto mean_change = load<N>(change + at);
    const auto from = load_or_zero<N>(anchor, at);
    auto speed = load_or_zero<N>(velocity, at);
    auto values = load<N>(parameters + at);
    unrolled<N>([&](int i) {
      step.add_drift(values[i], from[i], mean_change[i], drift[0], drift[1]);
      values[i] =
          velocity == nullptr ? step.moved(from[i], mean_change[i]) : step.moved(from[i], mean_change[i], speed[i]);
    });
    store<N>(parameters + at, values);
    if (anchor != nullptr) store<N>(anchor + at, values);
    if (velocity != nullptr) store<N>(velocity + at, speed);
  });
  store_block_sums<2>({control->replica_weight * drift[0], control->replica_weight * drift[1]}, sums);
}

template <class T>
KernelPointer replica_change(const ops::ReplicaChange& /*op*/, const KernelRequest& request) {
  const std::int64_t count = request.output(0).count();
  return make_kernel([count, launch = launch_for_packs<T>(request, count)](const Operands& operands) {
    launch(weigh_change<T>, operands.in<ops::StepControl>(0), operands.in<T>(1), operands.in<T>(2), operands.out<T>(0),
           count);
  });
}

template <class T>
KernelPointer adopt_change(const ops::AdoptChange& op, const KernelRequest& request) {
  const std::int64_t count = request.output(0).count();
  const math::OuterStep<T> step{T(op.rate), T(op.momentum)};
  const GridSum<2> sum(request, count / kPackSize<T>);
  return make_kernel(
      [=](const Operands& operands) {
        sum(operands.workspace, operands.out<double>(3), adopt<T>, operands.in<ops::StepControl>(0), step,
            operands.in<T>(1), operands.out<T>(0), operands.out<T>(1), operands.out<T>(2), count);
      },
      sum.workspace_bytes());
}

}  // namespace

void add_averaging_kernels(KernelTable& table) {
  table.add<ops::ReplicaChange>(replica_change<float>, replica_change<double>);
  table.add<ops::AdoptChange>(adopt_change<float>, adopt_change<double>);
}

}  // namespace tutti::cuda
