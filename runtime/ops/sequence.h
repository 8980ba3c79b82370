#pragma once

#include "runtime/graph/graph.h"

// A mask is [N, T] in i32, and 0 at the steps that are padding.
namespace tutti::ops {

// ids [N, T] or x [N, T, F] -> mask. A step is padding if all its values are `padding`.
struct FindPadding : Op {
  double padding;

  explicit FindPadding(double padding) : padding(padding) {}
  [[nodiscard]] std::string_view name() const override { return "find_padding"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// targets [N, T, ...], mask -> the targets, missing at the padded steps
struct MaskTargets : Op {
  [[nodiscard]] std::string_view name() const override { return "mask_targets"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// x [N, T, F], mask or absent -> y [N, F], the mean over the real steps, or zero if there is none
struct MeanOverTime : Op {
  [[nodiscard]] std::string_view name() const override { return "mean_over_time"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy [N, F], mask or absent -> dx [N, T, F]
struct MeanOverTimeGradient : Op {
  [[nodiscard]] std::string_view name() const override { return "mean_over_time_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// For sequences [N, T, ...].
TensorType mask_type(const TensorType& sequences);

// The signature of an op that makes one vector of each sequence in x [N, T, F], and that of its gradient.
Signature over_time(const GivenTypes& given);
Signature over_time_gradient(const GivenTypes& given);

TensorId find_padding(Graph& graph, TensorId x, double padding);
TensorId mean_over_time(Graph& graph, TensorId x, TensorId mask);

}  // namespace tutti::ops
