#pragma once

#include "runtime/graph/graph.h"

// Under bf16, activations and their gradients are bf16, and so are the weights and biases that linear and convolution
// ops see, through a Cast. Batch norm keeps its parameters, their gradients and all statistics in fp32. Normalize, the
// loss, the optimizer and collectives never see bf16.
namespace tutti::ops {

// x -> the same values in another floating-point dtype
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
