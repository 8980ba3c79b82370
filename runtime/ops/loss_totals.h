#pragma once

#include <array>
#include <span>

#include "runtime/ops/control.h"
#include "runtime/ops/loss.h"

// The arithmetic on LossTotals that both back ends compile.
namespace tutti::ops {

TUTTI_PORTABLE LossTotals weighted(const LossTotals& totals, double weight) {
  if (math::is_missing(weight)) return {};
  return {math::weighted(totals.loss, weight), math::weighted(totals.weight, weight), totals.correct, totals.targets};
}

// From the sums of a sample's classes to its Dice loss.
struct SampleDice {
  math::Dice dice;
  std::int64_t classes;
  std::int64_t first_class;  // of the mean
  std::int64_t tiles;

  explicit SampleDice(const Loss& op)
      : dice{op.settings.dice_smoothing},
        classes(takes_labels(op.settings.kind) ? op.classes : 1),
        first_class(op.settings.dice_skips_background && classes > 1 ? 1 : 0),
        tiles(op.tiles) {}

  // Adds the sums of a sample's earlier tiles to `own`, and keeps the result. Gives whether this tile is its last.
  TUTTI_PORTABLE bool completes(std::int64_t sample, math::DiceSums* own, math::DiceSums* carried,
                                std::int64_t step) const {
    for (std::int64_t c = 0; tiles > 1 && c < classes; ++c) {
      if (step % tiles > 0) own[c] += carried[sample * classes + c];
      carried[sample * classes + c] = own[c];
    }
    return step % tiles == tiles - 1;
  }

  // Also writes each class's slope, times the weight and `scale`.
  template <class T>
  TUTTI_PORTABLE LossTotals score(const math::DiceSums* sums, double weight, double scale,
                                  math::DiceSlope<T>* slopes) const {
    const double share = 1 / static_cast<double>(classes - first_class);
    LossTotals totals{.weight = 1};
    for (std::int64_t c = 0; c < classes; ++c) {
      const bool counts = c >= first_class && weight > 0;
      slopes[c] = counts ? dice.slope<T>(sums[c], scale * weight * share) : math::DiceSlope<T>{};
      totals.loss += counts ? share * dice.value(sums[c]) : 0;
      totals.correct += sums[c].correct;
      totals.targets += sums[c].targets;
    }
    return totals.targets == 0 ? LossTotals{} : weighted(totals, weight);
  }
};

// The operands of LossDenominators, in a form that a GPU's kernel can take.
struct DenominatorOperands {
  const StepControl* control;
  std::size_t count;
  std::array<const LossTotals*, kMostLosses> losses{};
  double* denominators;

  DenominatorOperands(std::span<const std::byte* const> inputs, std::span<std::byte* const> outputs)
      : control(reinterpret_cast<const StepControl*>(inputs[0])),
        count(inputs.size() - 1),
        denominators(reinterpret_cast<double*>(outputs[0])) {
    for (std::size_t i = 0; i < count; ++i) losses.at(i) = reinterpret_cast<const LossTotals*>(inputs[1 + i]);
  }

  TUTTI_PORTABLE void run() const {
    for (std::size_t i = 0; i < count; ++i) denominators[i] = losses[i]->weight;
    denominators[count] = static_cast<double>(control->samples);
  }
};

// The same for WeightedLossSum.
struct LossSumOperands {
  struct Part {
    WeightedLossSum::Term term;
    const LossTotals* totals;
    double* factor;  // may stay absent
  };

  const StepControl* control;
  const double* denominators;
  std::size_t count;
  std::array<Part, kMostLosses> parts{};
  LossTotals* sum;

  LossSumOperands(const WeightedLossSum& op, std::span<const std::byte* const> inputs,
                  std::span<std::byte* const> outputs)
      : control(reinterpret_cast<const StepControl*>(inputs[0])),
        denominators(reinterpret_cast<const double*>(inputs[1])),
        count(op.terms.size()),
        sum(reinterpret_cast<LossTotals*>(outputs[0])) {
    for (std::size_t i = 0; i < count; ++i) {
      parts.at(i) = {op.terms[i], reinterpret_cast<const LossTotals*>(inputs[2 + i]),
                     1 + i < outputs.size() ? reinterpret_cast<double*>(outputs[1 + i]) : nullptr};
    }
  }

  TUTTI_PORTABLE void run() const {
    LossTotals totals;
    for (std::size_t i = 0; i < count; ++i) {
      const Part& part = parts[i];
      double times = 0;
      if (denominators[i] != 0) {
        times = part.term.weight * denominators[count] / denominators[i];
        totals.loss += times * part.totals->loss;
        totals.weight = static_cast<double>(control->samples);
      }
      if (part.factor != nullptr) *part.factor = times * part.term.gain;
    }
    *sum = totals;
  }
};

}  // namespace tutti::ops
