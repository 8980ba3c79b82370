#include "runtime/ops/loss.h"

#include <algorithm>
#include <limits>

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/dice.h"
#include "runtime/cpu/threads.h"
#include "runtime/math/losses.h"
#include "runtime/ops/class_counts.h"
#include "runtime/ops/loss_scale.h"
#include "runtime/ops/loss_totals.h"

namespace tutti::cpu {
namespace {

using ops::LossTotals;

// 0 without weights.
std::int64_t weight_count(const KernelRequest& request) {
  return request.node.inputs[ops::Loss::kWeights] == kNoTensor ? 0 : request.input(ops::Loss::kWeights).count();
}

// `score(operands, row, scale)` gives the totals of one row of `row_length` outputs and writes its gradient, which may
// take the outputs' place. Weights that differ within a row are left to it.
template <class T, class Score>
KernelPointer loss_kernel(const ops::Loss& op, const KernelRequest& request, std::int64_t row_length, Score score) {
  const std::int64_t count = request.input(0).count();
  const std::int64_t rows_per_sample = count / request.input(0).shape[0] / row_length;
  const std::int64_t rows_per_weight = weight_count(request) == 0 ? 0 : count / row_length / weight_count(request);
  return make_kernel(
      [=, divisor = T(op.divisor), run = math::Divisor(rows_per_weight),
       partials = std::vector<LossTotals>(static_cast<std::size_t>(thread_count()))](const Operands& operands) mutable {
        const std::int64_t rows = operands.in<ops::StepControl>(2)->samples * rows_per_sample;
        const T scale = T(ops::scale_or_one(operands.in<ops::LossScale>(ops::Loss::kScale))) / divisor;
        const math::SampleWeights<T> weights{rows_per_weight > 0 ? operands.in<T>(ops::Loss::kWeights) : nullptr, run};
        T* gradient = operands.out<T>(0);
        constexpr std::int64_t kRowCost = 64;  // in values: a logarithm and two reductions
        const int parts = parallel_ranges(rows, rows_per_thread(row_length + kRowCost), [&](Range range, int part) {
          vectorized([&](auto) {
            LossTotals totals;
            for (std::int64_t row = range.begin; row < range.end; ++row) {
              const T weight = weights.of(row);
              const LossTotals own = score(operands, row, scale * weight);
              totals += weights.values == nullptr ? own : ops::weighted(own, weight);
              if (!(weight > 0) && gradient != nullptr) std::fill_n(gradient + row * row_length, row_length, T(0));
            }
            partials[static_cast<std::size_t>(part)] = totals;
          });
        });
        LossTotals& totals = *operands.out<LossTotals>(1) = {};
        std::for_each_n(partials.begin(), parts, [&](const LossTotals& partial) { totals += partial; });
        if (gradient != nullptr) std::fill(gradient + rows * row_length, gradient + count, T(0));
      });
}

template <class T>
KernelPointer cross_entropy(const ops::Loss& op, const KernelRequest& request) {
  const std::int64_t classes = op.classes;
  const std::int64_t pitch = ops::class_count(request.input(0).shape);
  const ops::ClassMasses<T> masses(op.settings, classes);
  const double smoothing = op.settings.label_smoothing;
  const T smoothed_total = masses.smoothed_total;

  return loss_kernel<T>(op, request, pitch, [=](const Operands& operands, std::int64_t row, T scale) {
    const T* x = operands.in<T>(0) + row * pitch;
    const T* mass = masses.smoothed.data();
    const std::int32_t label = operands.in<std::int32_t>(1)[row];
    if (label == math::kNoLabel) {
      if (operands.outputs[0] != nullptr) std::fill_n(operands.out<T>(0) + row * pitch, pitch, T(0));
      return LossTotals{};
    }
    const double weight = masses.weights[static_cast<std::size_t>(label)];
    const T label_mass = masses.as_label[static_cast<std::size_t>(label)];

    const T top = reduce_lanes(
        classes, -std::numeric_limits<T>::infinity(), [=](std::int64_t c) { return x[c]; },
        [](T a, T b) { return a < b ? b : a; });
    const auto odds = [=](std::int64_t c) { return std::exp(x[c] - top); };
    const T odds_total = sum_lanes<T>(classes, odds);
    T loss = (label_mass + smoothed_total) * std::log(odds_total) + label_mass * (top - x[label]);
    if (smoothing > 0) loss += sum_lanes<T>(classes, [=](std::int64_t c) { return mass[c] * (top - x[c]); });
    const bool correct = x[label] == top && std::find(x, x + label, top) == x + label;

    if (operands.outputs[0] != nullptr) {
      T* dx = operands.out<T>(0) + row * pitch;
      std::fill(dx + classes, dx + pitch, T(0));
      const T gain = (label_mass + smoothed_total) / odds_total;
      for_lanes(0, classes, [=](std::int64_t c) { dx[c] = scale * (gain * odds(c) - mass[c]); });
      dx[label] -= scale * label_mass;
    }
    return LossTotals{loss, weight, correct ? 1.0 : 0.0, 1};
  });
}

template <class T, bool kWeighsEachValue, class Function>
KernelPointer pointwise(Function function, const ops::Loss& op, const KernelRequest& request) {
  const std::int64_t length = request.input(0).count() / request.input(0).shape[0];
  return loss_kernel<T>(op, request, length, [=](const Operands& operands, std::int64_t row, T scale) {
    const T* x = operands.in<T>(0) + row * length;
    const T* t = operands.in<T>(1) + row * length;
    const T* w = kWeighsEachValue ? operands.in<T>(ops::Loss::kWeights) + row * length : nullptr;
    const auto weight = [=](std::int64_t i) { return kWeighsEachValue ? w[i] : T(1); };
    const auto total_of = [=](auto term) {
      return sum_lanes<double>(length,
                               [=](std::int64_t i) { return math::is_left_out(t[i], weight(i)) ? T(0) : T(term(i)); });
    };
    const double targets = total_of([](std::int64_t) { return 1; });
    LossTotals totals{total_of([=](std::int64_t i) { return math::weighted(function.value(x[i], t[i]), weight(i)); }),
                      kWeighsEachValue ? total_of(weight) : targets, 0, targets};
    if constexpr (std::is_same_v<Function, math::BinaryCrossEntropy>) {
      totals.correct = total_of([=](std::int64_t i) { return Function::is_correct(x[i], t[i]); });
    }
    if (operands.outputs[0] != nullptr) {
      T* dx = operands.out<T>(0) + row * length;
      for_lanes(0, length, [=](std::int64_t i) {
        dx[i] = math::is_missing(t[i]) ? 0 : math::weighted(scale * function.slope(x[i], t[i]), weight(i));
      });
    }
    return totals;
  });
}

template <class T>
KernelPointer loss(const ops::Loss& op, const KernelRequest& request) {
  if (op.settings.kind == ops::LossKind::cross_entropy) return cross_entropy<T>(op, request);
  if (ops::is_dice(op.settings.kind)) return dice(op, request);
  const bool weighs_each_value = weight_count(request) > request.input(0).shape[0];
  return ops::with_pointwise_loss(op.settings, [&](auto function) {
    return weighs_each_value ? pointwise<T, true>(function, op, request) : pointwise<T, false>(function, op, request);
  });
}

KernelPointer loss_denominators(const ops::LossDenominators& /*op*/, const KernelRequest& /*request*/) {
  return make_kernel(
      [](const Operands& operands) { ops::DenominatorOperands(operands.inputs, operands.outputs).run(); });
}

KernelPointer weighted_loss_sum(const ops::WeightedLossSum& op, const KernelRequest& /*request*/) {
  return make_kernel(
      [op](const Operands& operands) { ops::LossSumOperands(op, operands.inputs, operands.outputs).run(); });
}

template <class T>
KernelPointer count_classes(const ops::CountClasses& /*op*/, const KernelRequest& request) {
  using Op = ops::CountClasses;
  const std::int64_t classes = request.output(0).shape[1];
  const std::int64_t per_sample = element_count(axes_from(request.input(1).shape, 1));
  const auto run = [=](const Operands& operands) {
    const auto& control = *operands.in<ops::StepControl>(2);
    const std::int64_t rows = control.samples * per_sample;
    auto* predicted = reinterpret_cast<std::int32_t*>(operands.workspace);
    for_each_row(rows, rows_per_thread(classes), [=, x = operands.in<T>(0)](std::int64_t row) {
      const T* logits = x + row * classes;
      predicted[row] = static_cast<std::int32_t>(std::max_element(logits, logits + classes) - logits);
    });
    auto* counts = operands.out<double>(0);
    if (control.period_step == 0) std::fill_n(counts, Op::kRows * classes, 0.0);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int32_t label = operands.in<std::int32_t>(1)[row];
      if (label == math::kNoLabel) continue;
      counts[Op::kCorrect * classes + label] += predicted[row] == label ? 1 : 0;
      counts[Op::kPredicted * classes + predicted[row]] += 1;
      counts[Op::kLabelled * classes + label] += 1;
    }
  };
  return make_kernel(run, request.input(1).bytes());
}

}  // namespace

void add_loss_kernels(KernelTable& table) {
  table.add<ops::Loss>(loss<float>, loss<double>);
  table.add<ops::LossDenominators>(nullptr, loss_denominators);
  table.add<ops::WeightedLossSum>(nullptr, weighted_loss_sum);
  table.add<ops::CountClasses>(count_classes<float>, count_classes<double>);
}

}  // namespace tutti::cpu
