#pragma once

#include <cmath>

#include "runtime/ops/update.h"

// Dynamic loss scaling. Small gradients vanish in fp16, so backward runs on a multiple of the loss.
namespace tutti::ops {

// It lives in device memory, since the host queues steps before it knows how the earlier ones went. Zeros start it.
struct LossScale {
  static constexpr int kFirstExponent = 12;
  static constexpr int kLeastExponent = -12;
  static constexpr int kGreatestExponent = 24;
  static constexpr int kStepsToDouble = 1000;

  double doublings = 0;
  double clean_steps = 0;  // since the last overflow

  static TensorType type() { return {{2}, DType::f64}; }

  [[nodiscard]] TUTTI_PORTABLE int exponent() const { return kFirstExponent + static_cast<int>(doublings); }
  [[nodiscard]] TUTTI_PORTABLE double value() const { return std::ldexp(1.0, exponent()); }

  // Gives the totals for the update, whose weight undoes the scale, or is 0 so that the step is skipped. An overflow
  // that no scale can cure spoils `totals`.
  TUTTI_PORTABLE LossTotals adapt(LossTotals& totals, double squared_norm) {
    if (!std::isfinite(totals.loss)) return {};
    if (is_spoilt(totals, &squared_norm)) {
      clean_steps = 0;
      if (exponent() > kLeastExponent) {
        doublings -= 1;
      } else {
        totals.loss = NAN;
      }
      return {};
    }
    const LossTotals for_update{.weight = totals.weight * value()};
    clean_steps += 1;
    if (static_cast<std::int64_t>(clean_steps) % kStepsToDouble == 0 && exponent() < kGreatestExponent) doublings += 1;
    return for_update;
  }
};

TUTTI_PORTABLE double scale_or_one(const LossScale* scale) { return scale == nullptr ? 1 : scale->value(); }

// squared norm of the scaled gradient -> LossScale::adapt's totals; LossTotals and LossScale, both in place
struct AdaptLossScale : Op {
  [[nodiscard]] std::string_view name() const override { return "adapt_loss_scale"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

}  // namespace tutti::ops
