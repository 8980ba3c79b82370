#pragma once

#include "runtime/graph/graph.h"

// For products that have no bias of their own. x is channels_last.
namespace tutti::ops {

// dy -> dbias
struct BiasGradient : Op {
  [[nodiscard]] std::string_view name() const override { return "bias_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

// x [N, C, spatial...], bias [C] -> x + bias
struct Bias : Op {
  [[nodiscard]] std::string_view name() const override { return "bias"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

}  // namespace tutti::ops
