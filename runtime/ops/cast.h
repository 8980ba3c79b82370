#pragma once

#include "runtime/graph/graph.h"

// In bf16 and fp16, activations and their gradients have 16 bits, and so do the weights and biases that linear and
// convolution ops see, through a Cast. Norms keep their parameters, their gradients and all statistics in fp32.
// Normalize, the pointwise losses, the optimizer and collectives see no 16-bit tensor.
namespace tutti::ops {

// x -> the same values in another floating-point dtype. Rows that only y has are zero, and those that it lacks are
// lost.
struct Cast : Op {
  [[nodiscard]] std::string_view name() const override { return "cast"; }
  [[nodiscard]] bool can_accumulate() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override {
    backward.emit(node.op, {output_gradient}, node.inputs);
  }
};

inline TensorId cast(Graph& graph, TensorId x, DType dtype) {
  const TensorType& type = graph.type(x);
  return type.dtype == dtype ? x : graph.apply(make_op<Cast>(), {x}, {type.shape, dtype, type.layout});
}

}  // namespace tutti::ops
