#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

enum class LossKind : std::uint8_t { cross_entropy, binary_cross_entropy, mse, mae, huber };

struct LossSettings {
  LossKind kind = LossKind::cross_entropy;
  double label_smoothing = 0;
  std::vector<double> class_weights;
  double positive_weight = 1;
  double huber_delta = 1;

  [[nodiscard]] bool has_accuracy() const {
    return kind == LossKind::cross_entropy || kind == LossKind::binary_cross_entropy;
  }
};

// output, target, control -> doutput or absent, LossTotals
//
// doutput is the gradient of the summed loss divided by the targets in a full share, and zero in the padding. That
// keeps its size near the mean's, whose true denominator is known only when all ranks have added theirs up.
struct Loss : Op {
  LossSettings settings;

  explicit Loss(LossSettings settings) : settings(std::move(settings)) {}
  [[nodiscard]] std::string_view name() const override { return "loss"; }
  [[nodiscard]] bool works_in_place() const override { return true; }
};

// Classes lie on the last axis of a vector or a sequence, and on the channel axis of an image.
std::int64_t class_count(const Shape& output);

// One class (i32) for each position under cross-entropy; else the output's own shape.
TensorType target_type(const TensorType& output, LossKind kind);

// The output in the layout that the loss reads.
TensorId loss_input(Graph& graph, TensorId output, LossKind kind);

// Takes loss_input's result, and gives its gradient if `with_gradient`.
TensorId loss(Graph& graph, TensorId output, TensorId target, TensorId control, TensorId totals,
              const LossSettings& settings, bool with_gradient);

}  // namespace tutti::ops
