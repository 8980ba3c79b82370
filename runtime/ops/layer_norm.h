#pragma once

#include "runtime/graph/graph.h"

// Normalises each row of x [..., width]. The parameters, their gradients and `saved` are never bf16. Beside an
// x in fp32, y and dy may have 16 bits.
namespace tutti::ops {

// x, weight, bias or absent -> y, saved [rows, 2], which holds each row's mean and inverse deviation
struct LayerNorm : Op {
  double eps;
  DType narrowed_to;  // y has this dtype if it has 16 bits

  explicit LayerNorm(double eps, DType narrowed_to = DType::f32) : eps(eps), narrowed_to(narrowed_to) {}
  [[nodiscard]] std::string_view name() const override { return "layer_norm"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, x, weight, saved -> dx or absent, dweight, dbias or absent
struct LayerNormGradient : Op {
  enum Input : std::uint8_t { kDy, kX, kWeight, kSaved };

  [[nodiscard]] std::string_view name() const override { return "layer_norm_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

TensorId layer_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, double eps);

}  // namespace tutti::ops
