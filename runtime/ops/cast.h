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
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// Gives x itself if it has that dtype.
TensorId cast(Graph& graph, TensorId x, DType dtype);

}  // namespace tutti::ops
