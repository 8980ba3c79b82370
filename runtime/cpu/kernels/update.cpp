#include "runtime/ops/update.h"

#include <functional>
#include <numeric>

#include "runtime/cpu/block_sum.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/threads.h"
#include "runtime/ops/loss_scale.h"

namespace tutti::cpu {
namespace {

template <class Term>
double sum_of_squares(std::int64_t count, Term term) {
  return sum_lanes<double>(count, [=](std::int64_t i) {
    const double value = term(i);
    return value * value;
  });
}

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

// Calls apply(block) for blocks that stay in the cache, and measures around it. So measuring cannot change the step.
template <class T>
void apply_and_measure(Range range, const Operands& operands, ops::UpdateNorms& norms,
                       const std::function<void(Range)>& apply) {
  constexpr std::int64_t kBlock = 4 * BlockSum<T>::kBlock;
  const auto gradients = std::span(operands.inputs).subspan(ops::Update::kFirstGradient);
  std::array<T, kBlock> buffer;
  T* kept = buffer.data();
  for (std::int64_t start = range.begin; start < range.end; start += kBlock) {
    const std::int64_t count = std::min(kBlock, range.end - start);
    const T* weights = operands.out<T>(0) + start;
    vectorized([=, &norms](auto) {
      BlockSum<T>::for_each(gradients, start, start + count, [=](std::int64_t i, T sum) { kept[i - start] = sum; });
      norms.gradient += sum_of_squares(count, [=](std::int64_t i) { return kept[i]; });
    });
    std::copy_n(weights, count, kept);
    apply(Range{start, start + count});
    vectorized([=, &norms](auto) {
      norms.change += sum_of_squares(count, [=](std::int64_t i) { return weights[i] - kept[i]; });
    });
  }
}

// The norms are of the gradients' plain sum, and 0 unless it `measures`.
template <class T>
ops::UpdateNorms update_range(const ops::Update& op, T scale, Range own, bool measures, const Operands& operands) {
  const auto& control = *operands.in<ops::StepControl>(ops::Update::kControl);
  ops::UpdateNorms norms;
  for (const ops::UpdateSegment& segment : op.segments) {
    const Range range{std::max(own.begin, segment.values.begin), std::min(own.end, segment.values.end)};
    if (range.size() <= 0) continue;
    const math::UpdateRates rates{control.learning_rate * segment.rate_scale, segment.weight_decay,
                                  control.optimizer_step};
    math::with_update_rule<T>(math::with_momentum(op.settings, control.momentum), rates, [&](auto rule) {
      const auto apply = [&](Range values) { apply_rule(rule, scale, values, operands); };
      if (!measures) return apply(range);
      apply_and_measure<T>(range, operands, norms, std::cref(apply));
    });
  }
  return norms;
}

template <class T>
KernelPointer update(const ops::Update& op, const KernelRequest& request) {
  using Op = ops::Update;
  return make_kernel([op, count = request.output(0).count(), gives_norms = Op::gives_norms(request.node),
                      accumulates = request.node.accumulates[Op::kNorms],
                      partials = std::vector<ops::UpdateNorms>(thread_count())](const Operands& operands) mutable {
    const bool measures = gives_norms && operands.in<ops::StepControl>(Op::kControl)->measures != 0;
    if (measures && !accumulates) *operands.out<ops::UpdateNorms>(Op::kNorms) = {};
    const double weight = operands.in<ops::LossTotals>(Op::kTotals)->weight;
    if (weight == 0) return;
    const double to_mean = op.gradient_divisor / weight;
    const auto scale = T(math::clipped_scale(to_mean, operands.in<double>(Op::kSquaredNorm), op.clip_norm));
    const int parts = parallel_ranges(count, kValuesPerThread, [&](Range own, int part) {
      partials[part] = update_range(op, scale, own, measures, operands);
    });
    for (int part = 0; measures && part < parts; ++part) {
      ops::UpdateNorms& norms = *operands.out<ops::UpdateNorms>(Op::kNorms);
      norms.gradient += to_mean * to_mean * partials[part].gradient;
      norms.change += partials[part].change;
    }
  });
}

template <class T>
KernelPointer squared_norm(const ops::SquaredNorm& /*op*/, const KernelRequest& request) {
  return make_kernel([count = request.input(0).count(), partials = std::vector<double>(static_cast<std::size_t>(
                                                            thread_count()))](const Operands& operands) mutable {
    const int parts = parallel_ranges(count, kValuesPerThread, [&](Range range, int part) {
      const T* x = operands.in<T>(0) + range.begin;
      double* partial = partials.data() + part;
      vectorized([=](auto) { *partial = sum_of_squares(range.size(), [=](std::int64_t i) { return x[i]; }); });
    });
    *operands.out<double>(0) = std::accumulate(partials.begin(), partials.begin() + parts, 0.0);
  });
}

KernelPointer adapt_loss_scale(const ops::AdaptLossScale& /*op*/, const KernelRequest& /*request*/) {
  return make_kernel([](const Operands& operands) {
    *operands.out<ops::LossTotals>(0) =
        operands.out<ops::LossScale>(2)->adapt(*operands.out<ops::LossTotals>(1), *operands.in<double>(0));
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
  table.add<ops::AdaptLossScale>(nullptr, adapt_loss_scale);
  table.add<ops::GuardStep>(guard_step, guard_step);
  table.add<ops::SquaredNorm>(squared_norm<float>, squared_norm<double>);
}

}  // namespace tutti::cpu
