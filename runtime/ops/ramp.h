#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// x -> x times one slope where it is above 0, and times another elsewhere: a leaky ReLU, or a plain scale
//
// It is made of a Map. The slope above 0 is positive and the other is not negative, so its gradient needs only y.
struct Ramp : Op {
  double below, above;

  Ramp(double below, double above) : below(below), above(above) {}
  [[nodiscard]] std::string_view name() const override { return "ramp"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override { return {{given.input(0)}, {given.input(0)}}; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
  bool decompose(Graph& graph, const Node& node) const override;
};

}  // namespace tutti::ops
