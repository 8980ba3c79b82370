#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// x [..., in], weight [out, in], bias [out] or absent -> y [..., out]
struct Linear : Op {
  bool relu = false;

  [[nodiscard]] std::string_view name() const override { return "linear"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, weight -> dx
struct LinearInputGradient : Op {
  [[nodiscard]] std::string_view name() const override { return "linear_input_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

// dy, x -> dweight, dbias or absent. Each may be fp32 beside 16-bit inputs.
struct LinearWeightGradient : Op {
  [[nodiscard]] std::string_view name() const override { return "linear_weight_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

TensorId linear(Graph& graph, TensorId x, TensorId weight, TensorId bias);

// Each value of y takes one multiplication and one addition for each weight of its output channel.
double product_flops(const Graph& graph, TensorId y, TensorId weight);

}  // namespace tutti::ops
