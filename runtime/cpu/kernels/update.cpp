#include "runtime/ops/update.h"

#include <numeric>

#include "runtime/cpu/block_sum.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/control.h"

namespace tutti::cpu {
namespace {

// Adding up the ranks' gradients, scaling and stepping are one pass over memory.
template <class T, class Rule>
void apply_rule(Rule rule, T scale, Range range, const Operands& operands) {
  const auto gradients = std::span(operands.inputs).subspan(ops::Update::kFirstGradient);
  T* weights = operands.out<T>(0);
  T* first = operands.out<T>(1);
  T* second = operands.out<T>(2);
  vectorized([=](auto) {
    BlockSum<T>::for_each(gradients, range.begin, range.end, [=](std::int64_t i, T gradient) {
      T unused = 0;
      rule(weights[i], scale * gradient, Rule::kMoments > 0 ? first[i] : unused,
           Rule::kMoments > 1 ? second[i] : unused);
    });
  });
}

template <class T>
KernelPointer update(const ops::Update& op, const KernelRequest& request) {
  return make_kernel([op, count = request.output(0).count()](const Operands& operands) {
    const auto& control = *operands.in<ops::StepControl>(ops::Update::kControl);
    const double weight = operands.in<ops::LossTotals>(ops::Update::kTotals)->weight;
    if (weight == 0) return;
    const double scale = math::clipped_scale(op.targets_per_share / weight,
                                             operands.in<double>(ops::Update::kSquaredNorm), op.clip_norm);
    parallel_ranges(count, kValuesPerThread, [&](Range own, int /*part*/) {
      for (const ops::DecaySegment& segment : op.segments) {
        const Range range{std::max(own.begin, segment.values.begin), std::min(own.end, segment.values.end)};
        if (range.size() <= 0) continue;
        math::with_update_rule<T>(op.settings, {control.learning_rate, segment.weight_decay, control.optimizer_step},
                                  [&](auto rule) { apply_rule(rule, T(scale), range, operands); });
      }
    });
  });
}

template <class T>
KernelPointer squared_norm(const ops::SquaredNorm& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.input(0).count(), partials = std::vector<double>(static_cast<std::size_t>(
                                                            thread_count()))](const Operands& operands) mutable {
    const int parts = parallel_ranges(count, kValuesPerThread, [&](Range range, int part) {
      const T* x = operands.in<T>(0) + range.begin;
      double* partial = partials.data() + part;
      vectorized([=](auto) {
        *partial = sum_lanes<double>(range.size(), [=](std::int64_t i) { return double{x[i]} * x[i]; });
      });
    });
    *operands.out<double>(0) = std::accumulate(partials.begin(), partials.begin() + parts, 0.0);
  });
}

KernelPointer guard_step(const ops::GuardStep& /*op*/, const KernelRequest& request) {
  const std::size_t bytes = request.node.inputs[0] == kNoTensor ? 0 : request.input(0).bytes();
  return make_kernel([bytes](const Operands& operands) {
    ops::LossTotals& totals = *operands.out<ops::LossTotals>(0);
    if (!ops::is_spoilt(totals, operands.in<double>(1))) return;
    totals = {.loss = NAN};
    std::copy_n(operands.inputs[0], bytes, operands.outputs[1]);
  });
}

}  // namespace

void add_update_kernels(KernelTable& table) {
  table.add<ops::Update>(update<float>, update<double>);
  table.add<ops::GuardStep>(guard_step, guard_step);
  table.add<ops::SquaredNorm>(squared_norm<float>, squared_norm<double>);
}

}  // namespace tutti::cpu
