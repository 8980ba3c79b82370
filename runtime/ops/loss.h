#pragma once

#include <optional>

#include "runtime/graph/graph.h"
#include "runtime/math/losses.h"

namespace tutti::ops {

enum class LossKind : std::uint8_t { cross_entropy, binary_cross_entropy, mse, mae, huber };

struct LossSettings {
  LossKind kind = LossKind::cross_entropy;
  double label_smoothing = 0;
  std::vector<double> class_weights;
  double positive_weight = 1;
  double huber_delta = 1;
  std::optional<std::int64_t> ignored_class;  // the loader turns it into kNoLabel

  [[nodiscard]] bool has_accuracy() const {
    return kind == LossKind::cross_entropy || kind == LossKind::binary_cross_entropy;
  }
};

// output, target, control, LossScale or absent -> doutput or absent, LossTotals
//
// doutput is the gradient of the summed loss divided by the targets in a full share, and zero in the padding. That
// keeps its size near the mean's, whose true denominator is known only when all ranks have added theirs up.
struct Loss : Op {
  enum Input : std::uint8_t { kOutput, kTarget, kControl, kScale };

  LossSettings settings;
  std::int64_t classes;  // for cross-entropy. Any further logits count for nothing, and have no gradient

  Loss(LossSettings settings, std::int64_t classes) : settings(std::move(settings)), classes(classes) {}
  [[nodiscard]] std::string_view name() const override { return "loss"; }
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// Calls `body` with the functor of a loss other than cross-entropy.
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

// One class (i32) for each position under cross-entropy; else the output's own shape.
TensorType target_type(const TensorType& output, LossKind kind);

// The output in the layout and the dtype that the loss reads. Cross-entropy takes 16 bits as they are.
TensorId loss_input(Graph& graph, TensorId output, LossKind kind);

struct LossOperands {
  TensorId output, target, control, totals;
  TensorId scale = kNoTensor;
};

// Takes loss_input's result, and gives its gradient if `with_gradient`.
TensorId loss(Graph& graph, const LossOperands& operands, const Loss& op, bool with_gradient);

}  // namespace tutti::ops
