#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// a [batch, m, k], b [batch, k, n] -> y [batch, m, n]. A transposed factor has its last two axes the other way round.
struct MatMul : Op {
  bool transposed_a, transposed_b;

  MatMul(bool transposed_a, bool transposed_b) : transposed_a(transposed_a), transposed_b(transposed_b) {}
  [[nodiscard]] std::string_view name() const override { return "matmul"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

struct MatMulSizes {
  std::int64_t batch, m, n, k;

  MatMulSizes(const MatMul& op, const Shape& a, const Shape& b)
      : batch(a[0]), m(a[op.transposed_a ? 2 : 1]), n(b[op.transposed_b ? 1 : 2]), k(a[op.transposed_a ? 1 : 2]) {}
};

}  // namespace tutti::ops
