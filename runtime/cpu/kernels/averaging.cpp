#include "runtime/ops/averaging.h"

#include <numeric>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/outer_step.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

template <class T>
KernelPointer replica_change(const ops::ReplicaChange& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.output(0).count()](const Operands& operands) {
    const auto weight = T(operands.in<ops::StepControl>(0)->replica_weight);
    const T* parameters = operands.in<T>(1);
    const T* anchor = operands.in<T>(2);
    T* change = operands.out<T>(0);
    if (anchor == nullptr) return for_each_value(count, [=](std::int64_t i) { change[i] = weight * parameters[i]; });
    for_each_value(count, [=](std::int64_t i) { change[i] = weight * (parameters[i] - anchor[i]); });
  });
}

using Drift = std::array<double, 2>;

template <class T, bool kAnchor, bool kVelocity>
Drift adopt(math::OuterStep<T> step, Range range, const Operands& operands) {
  constexpr std::int64_t kLanes = 256;
  const T* change = operands.in<T>(1);
  T* parameters = operands.out<T>(0);
  T* anchor = operands.out<T>(1);
  T* velocity = operands.out<T>(2);
  std::array<double, kLanes> distances{};
  std::array<double, kLanes> means{};
  vectorized([=, distance = distances.data(), mean = means.data()](auto) {
    for (std::int64_t start = range.begin; start < range.end; start += kLanes) {
      for_lanes(start, std::min(start + kLanes, range.end), [=](std::int64_t i) {
        const T from = kAnchor ? anchor[i] : 0;
        step.add_drift(parameters[i], from, change[i], distance[i - start], mean[i - start]);
        const T to = kVelocity ? step.moved(from, change[i], velocity[i]) : step.moved(from, change[i]);
        parameters[i] = to;
        if (kAnchor) anchor[i] = to;
      });
    }
  });
  return {std::accumulate(distances.begin(), distances.end(), 0.0), std::accumulate(means.begin(), means.end(), 0.0)};
}

template <class T>
KernelPointer adopt_change(const ops::AdoptChange& op, const KernelRequest& request) {
  const bool has_velocity = request.node.outputs[2] != kNoTensor;
  const auto adopt_range = request.node.outputs[1] == kNoTensor
                               ? (has_velocity ? adopt<T, false, true> : adopt<T, false, false>)
                               : (has_velocity ? adopt<T, true, true> : adopt<T, true, false>);
  const math::OuterStep<T> step{T(op.rate), T(op.momentum)};
  return make_kernel([=, count = request.output(0).count(),
                      partials = std::vector<Drift>(thread_count())](const Operands& operands) mutable {
    const int parts = parallel_ranges(
        count, kValuesPerThread, [&](Range range, int part) { partials[part] = adopt_range(step, range, operands); });
    for (std::size_t k = 0; k < Drift().size(); ++k) {
      double sum = 0;
      for (int part = 0; part < parts; ++part) sum += partials[part][k];
      operands.out<double>(3)[k] = operands.in<ops::StepControl>(0)->replica_weight * sum;
    }
  });
}

}  // namespace

void add_averaging_kernels(KernelTable& table) {
  table.add<ops::ReplicaChange>(replica_change<float>, replica_change<double>);
  table.add<ops::AdoptChange>(adopt_change<float>, adopt_change<double>);
}

}  // namespace tutti::cpu
