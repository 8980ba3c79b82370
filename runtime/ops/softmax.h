#pragma once

#include "runtime/ops/strided.h"

namespace tutti::ops {

// x [outer, length, inner] -> its softmax along the middle axis, in the master dtype
//
// It is made of Maps. As an op of its own, its gradient needs only y.
struct Softmax : Op {
  bool safe;  // it gives zeros, and not NaN, where all of x is -infinity

  explicit Softmax(bool safe) : safe(safe) {}
  [[nodiscard]] std::string_view name() const override { return "softmax"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
  bool decompose(Graph& graph, const Node& node) const override;
};

Strided softmax(StridedBuilder& builder, const Strided& x, std::size_t axis, bool safe);

}  // namespace tutti::ops
