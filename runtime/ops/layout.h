#pragma once

#include "runtime/graph/graph.h"

namespace tutti::ops {

// x -> the same memory under another type
struct View : Op {
  [[nodiscard]] std::string_view name() const override { return "view"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool is_view() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// A view that no gradient passes.
struct Detach : View {
  [[nodiscard]] std::string_view name() const override { return "detach"; }
  [[nodiscard]] bool is_differentiable(std::size_t /*output*/) const override { return false; }
};

// x -> the same values in the other layout
struct Relayout : Op {
  [[nodiscard]] std::string_view name() const override { return "relayout"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// Moves data only if the two layouts differ for this shape.
TensorId to_layout(Graph& graph, TensorId x, Layout layout);

// As in PyTorch: the values keep their row-major order.
TensorId reshape(Graph& graph, TensorId x, Shape shape);

}  // namespace tutti::ops
