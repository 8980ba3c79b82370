#include "runtime/cuda/kernels/bytes.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/divisor.h"
#include "runtime/ops/last_step.h"

namespace tutti::cuda {
namespace {

struct Geometry : ops::LastStepSizes {
  math::Divisor features;

  Geometry(const ops::LastStepPass& op, const TensorType& x) : LastStepSizes(op, x), features(x.shape[2]) {}

  // body(index in y, index in x or -1)
  template <class Body>
  __device__ void for_each_value(const std::int32_t* mask, Body body) const {
    for (std::int64_t index = thread_in_grid(); index < samples * features.value(); index += threads_in_grid()) {
      const math::Division at = features.divide(index);
      const std::int64_t step = last(mask, at.quotient, at.remainder < width ? 0 : 1);
      body(index, step < 0 ? -1 : start(at.quotient, step, 0) + at.remainder);
    }
  }
};

template <class T>
__global__ void pick(Geometry geometry, const T* x, const std::int32_t* mask, T* y) {
  geometry.for_each_value(mask, [&](std::int64_t to, std::int64_t from) { y[to] = from < 0 ? T{} : x[from]; });
}

template <class T>
__global__ void put_back(Geometry geometry, const T* dy, const std::int32_t* mask, T* dx) {
  geometry.for_each_value(mask, [&](std::int64_t from, std::int64_t to) {
    if (to >= 0) dx[to] = dy[from];
  });
}

template <class T>
KernelPointer last_step(const ops::LastStep& op, const KernelRequest& request) {
  const Geometry geometry(op, request.input(0));
  return make_kernel([=, launch = launch_for(request, request.output(0).count())](const Operands& operands) {
    launch(pick<T>, geometry, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0));
  });
}

template <class T>
KernelPointer last_step_gradient(const ops::LastStepGradient& op, const KernelRequest& request) {
  const Geometry geometry(op, request.output(0));
  const auto bytes = static_cast<std::int64_t>(request.output(0).bytes());
  const Launch over_dx = launch_for_packs<std::byte>(request, bytes);
  const Launch over_dy = launch_for(request, request.input(0).count());
  return make_kernel([=](const Operands& operands) {
    over_dx(copy_bytes, nullptr, operands.outputs[0], bytes);
    over_dy(put_back<T>, geometry, operands.in<T>(0), operands.in<std::int32_t>(1), operands.out<T>(0));
  });
}

}  // namespace

void add_last_step_kernels(KernelTable& table) {
  table.add<ops::LastStep>(last_step<float>, last_step<double>, last_step<BFloat16>, last_step<Float16>);
  table.add<ops::LastStepGradient>(last_step_gradient<float>, last_step_gradient<double>, last_step_gradient<BFloat16>,
                                   last_step_gradient<Float16>);
}

}  // namespace tutti::cuda
