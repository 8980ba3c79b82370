#pragma once

#include <optional>

#include "runtime/graph/graph.h"
#include "runtime/math/losses.h"

namespace tutti::ops {

enum class LossKind : std::uint8_t { cross_entropy, binary_cross_entropy, mse, mae, huber, dice, binary_dice };

// The target is one class for each position, and a softmax gives the probabilities.
inline bool takes_labels(LossKind kind) { return kind == LossKind::cross_entropy || kind == LossKind::dice; }
inline bool is_dice(LossKind kind) { return kind == LossKind::dice || kind == LossKind::binary_dice; }

struct LossSettings {
  LossKind kind = LossKind::cross_entropy;
  double label_smoothing = 0;
  std::vector<double> class_weights;
  double positive_weight = 1;
  double huber_delta = 1;
  double dice_smoothing = 1e-5;
  bool dice_skips_background = false;         // class 0 is left out of the mean
  std::optional<std::int64_t> ignored_class;  // the loader turns it into kNoLabel

  [[nodiscard]] bool has_accuracy() const {
    return takes_labels(kind) || is_dice(kind) || kind == LossKind::binary_cross_entropy;
  }
};

// output, target, control, LossScale or absent, weights or absent -> doutput or absent, LossTotals, DiceSums or absent
//
// The totals are the op's value. doutput is found in the same pass: the gradient of the summed loss divided by
// `divisor`, and zero in the padding. That keeps its size near the mean's, whose true denominator is known only when
// all ranks have added theirs up.
//
// The weights, in the master dtype, are one for each sample or one for each target. Each multiplies its targets' loss
// and their part of the denominator, and NaN leaves them out. Accuracy is not weighted.
//
// Dice's terms are whole samples, so its weights are one for each. A sample's loss is the mean over the classes of
// 1 - (2 sum(p t) + smoothing) / (sum(p) + sum(t) + smoothing), with sums over the positions that have a target. A
// sample that has none counts for nothing. Where a sample comes as `tiles` crops, in steps that the control's
// period_step counts, the DiceSums [samples, classes] carry its sums on, and it counts at its last tile.
struct Loss : Op {
  enum Input : std::uint8_t { kOutput, kTarget, kControl, kScale, kWeights };
  enum Output : std::uint8_t { kGradient, kTotals, kDiceSums };

  LossSettings settings;
  std::int64_t classes;  // under cross-entropy, any further logits count for nothing, and have no gradient
  double divisor;
  std::int64_t tiles = 1;

  Loss(LossSettings settings, std::int64_t classes, double divisor)
      : settings(std::move(settings)), classes(classes), divisor(divisor) {}
  [[nodiscard]] std::string_view name() const override { return "loss"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  [[nodiscard]] Effects effects() const override { return {.stateful = tiles > 1}; }
  [[nodiscard]] bool is_differentiable(std::size_t output) const override { return output == kTotals; }
  static TensorType dice_sums_type(std::int64_t samples, std::int64_t classes) {
    return {{samples, classes, sizeof(math::DiceSums) / sizeof(double)}, DType::f64};
  }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

inline constexpr std::size_t kMostLosses = 16;

// control, the LossTotals of each loss -> f64 [losses + 1]: the denominator of each, and then the samples
struct LossDenominators : Op {
  [[nodiscard]] std::string_view name() const override { return "loss_denominators"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// control, denominators, the LossTotals of each loss -> LossTotals, and one f64 for each loss
//
// The sum of each loss's mean times its weight. With the denominators W of all who share the batch, and their N
// samples, a loss counts weight * N / W times, or not at all if W is 0. The totals have the sum of those and, unless
// every W is 0, this rank's samples as their weight. So they add up over ranks and steps as one loss's do. The further
// outputs are what each loss's doutput must be multiplied by: that count times its `gain`.
struct WeightedLossSum : Op {
  struct Term {
    double weight;
    double gain;  // the loss's divisor over that of the sum
  };

  std::vector<Term> terms;

  explicit WeightedLossSum(std::vector<Term> terms) : terms(std::move(terms)) {}
  [[nodiscard]] std::string_view name() const override { return "weighted_loss_sum"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// Calls `body` with the functor of a loss that compares values one by one.
template <class Body>
auto with_pointwise_loss(const LossSettings& settings, Body body) {
  if (settings.kind == LossKind::mse) return body(math::SquaredError{});
  if (settings.kind == LossKind::mae) return body(math::AbsoluteError{});
  if (settings.kind == LossKind::huber) return body(math::Huber{settings.huber_delta});
  return body(math::BinaryCrossEntropy{settings.positive_weight});
}

// Cross-entropy at one position is the sum over classes of mass[c] * -log softmax[c], where the mass is the smoothing's
// share of each class's weight, plus the rest of the true class's.
template <class T>
struct ClassMasses {
  std::vector<double> weights;
  std::vector<T> smoothed;
  std::vector<T> as_label;
  T smoothed_total;

  ClassMasses(const LossSettings& settings, std::int64_t classes) : weights(settings.class_weights) {
    weights.resize(static_cast<std::size_t>(classes), 1.0);
    double total = 0;
    for (const double weight : weights) {
      total += smoothed.emplace_back(T(weight * settings.label_smoothing / static_cast<double>(classes)));
      as_label.push_back(T(weight * (1 - settings.label_smoothing)));
    }
    smoothed_total = T(total);
  }
};

// Classes lie on the last axis of a vector or a sequence, and on the channel axis of an image.
std::int64_t class_count(const Shape& output);

// One class (i32) for each position if the loss takes labels; else the output's own shape.
TensorType target_type(const TensorType& output, LossKind kind);

// The output in the layout and the dtype that the loss reads. Cross-entropy takes 16 bits as they are.
TensorId loss_input(Graph& graph, TensorId output, LossKind kind);

struct LossOperands {
  TensorId output, target, control, totals;
  TensorId scale = kNoTensor;
  TensorId weights = kNoTensor;
  TensorId dice_sums = kNoTensor;
};

// Takes loss_input's result, and gives its gradient if `with_gradient`.
TensorId loss(Graph& graph, const LossOperands& operands, const Loss& op, bool with_gradient);

}  // namespace tutti::ops
