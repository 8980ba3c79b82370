#pragma once

#include "runtime/graph/graph.h"

// Images are channels_last, and the two shapes give each spatial axis's whole scale.
namespace tutti::ops {

// Linear is PyTorch's, without align_corners.
enum class Interpolation : std::uint8_t { nearest, linear };

// x -> y, or as its gradient dy -> dx
struct Upsample : Op {
  Interpolation mode;
  bool is_gradient;

  Upsample(Interpolation mode, bool is_gradient) : mode(mode), is_gradient(is_gradient) {}
  [[nodiscard]] std::string_view name() const override { return is_gradient ? "upsample_gradient" : "upsample"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// `scale` has one entry, or one for each spatial axis.
TensorId upsample(Graph& graph, TensorId x, const Shape& scale, Interpolation mode);

}  // namespace tutti::ops
