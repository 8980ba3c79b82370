#include "runtime/ops/sources.h"

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/distributions.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

KernelPointer constant(const ops::Constant& op, const KernelRequest& /*request*/) {
  return make_kernel([bytes = op.bytes](const Operands& operands) {
    parallel_ranges(std::ssize(*bytes), 16 * kValuesPerThread, [&](Range range, int /*part*/) {
      std::copy_n(bytes->data() + range.begin, range.size(), operands.outputs[0] + range.begin);
    });
  });
}

template <class Draw>
KernelPointer draws(Draw draw, std::uint64_t key, const Shape& shape) {
  using T = decltype(draw(0, 0));
  return make_kernel([=, count = element_count(shape), length = shape[1]](const Operands& operands) {
    T* y = operands.out<T>(0);
    const std::int64_t first_sample = operands.in<ops::StepControl>(0)->first_sample;
    parallel_pieces(count, kValuesPerThread, [&](Range range, int /*thread*/) {
      vectorized([=](auto) {
        for (std::int64_t sample = range.begin / length; sample * length < range.end; ++sample) {
          const std::int64_t start = sample * length;
          for_lanes(std::max<std::int64_t>(range.begin - start, 0), std::min(range.end - start, length),
                    [draw, row = y + start, own = math::key_of_sample(key, first_sample + sample)](std::int64_t i) {
                      row[i] = draw(own, static_cast<std::uint32_t>(i));
                    });
        }
      });
    });
  });
}

template <class T>
KernelPointer random(const ops::Random& op, const KernelRequest& request) {
  using enum ops::Random::Distribution;
  const Shape& shape = request.output(0).shape;
  if (op.distribution == bernoulli) return draws(math::BernoulliDraw(op.probability), op.key, shape);
  if (op.distribution == normal) return draws(math::NormalDraw<T>(), op.key, shape);
  return draws(math::UniformDraw<T>(), op.key, shape);
}

}  // namespace

void add_source_kernels(KernelTable& table) {
  table.add<ops::Constant>(constant, constant, constant, constant);
  table.add<ops::Random>(random<float>, random<double>);
}

}  // namespace tutti::cpu
