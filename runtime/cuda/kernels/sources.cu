#include "runtime/cuda/kernels/bytes.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/math/distributions.h"
#include "runtime/math/divisor.h"
#include "runtime/ops/control.h"
#include "runtime/ops/sources.h"

namespace tutti::cuda {
namespace {

template <class Draw, class T>
__global__ void draw_values(Draw draw, std::uint64_t key, const ops::StepControl* control, T* y, std::int64_t count,
                            math::Divisor length) {
  const std::int64_t first_sample = control->first_sample;
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    const math::Division at = length.divide(i);
    y[i] = draw(math::key_of_sample(key, first_sample + at.quotient), static_cast<std::uint32_t>(at.remainder));
  }
}

KernelPointer constant(const ops::Constant& op, const KernelRequest& request) {
  const std::int64_t count = std::ssize(*op.bytes);
  return make_kernel([count, bytes = Constants(request.device, *op.bytes),
                      launch = launch_for_packs<std::byte>(request, count)](const Operands& operands) {
    launch(copy_bytes, bytes.get(), operands.outputs[0], count);
  });
}

template <class T, class Draw>
KernelPointer draws(Draw draw, std::uint64_t key, const KernelRequest& request) {
  const std::int64_t count = request.output(0).count();
  const math::Divisor length(request.output(0).shape[1]);
  return make_kernel([=, launch = launch_for(request, count)](const Operands& operands) {
    launch(draw_values<Draw, T>, draw, key, operands.in<ops::StepControl>(0), operands.out<T>(0), count, length);
  });
}

template <class T>
KernelPointer random(const ops::Random& op, const KernelRequest& request) {
  using Distribution = ops::Random::Distribution;
  if (op.distribution == Distribution::uniform) return draws<T>(math::UniformDraw<T>(), op.key, request);
  if (op.distribution == Distribution::normal) return draws<T>(math::NormalDraw<T>(), op.key, request);
  return draws<std::uint8_t>(math::BernoulliDraw(op.probability), op.key, request);
}

}  // namespace

void add_source_kernels(KernelTable& table) {
  table.add<ops::Constant>(constant, constant, constant, constant);
  table.add<ops::Random>(random<float>, random<double>);
}

}  // namespace tutti::cuda
