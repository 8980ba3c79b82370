#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// sum [1], count [1], LossScale or absent -> LossTotals
//
// For a loss that the graph has worked out itself. As under Loss, the backward pass starts from the sum over `divisor`.
struct SummedLoss : Op {
  double divisor;

  explicit SummedLoss(double divisor) : divisor(divisor) {}
  [[nodiscard]] std::string_view name() const override { return "summed_loss"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
  bool decompose(Graph& graph, const Node& node) const override;
};

}  // namespace tutti::ops
