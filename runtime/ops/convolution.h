#pragma once

#include "runtime/graph/graph.h"
#include "runtime/ops/window.h"

// Images and weights are channels_last.
namespace tutti::ops {

struct ConvolutionPass : Op {
  Window window;
  std::int64_t groups;

  ConvolutionPass(Window window, std::int64_t groups) : window(std::move(window)), groups(groups) {}
  [[nodiscard]] std::vector<std::string> describe() const override;
};

// x [N, in, spatial...], weight [out, in / groups, kernel...], bias [out] or absent -> y
struct Convolution : ConvolutionPass {
  bool relu = false;

  using ConvolutionPass::ConvolutionPass;
  [[nodiscard]] std::string_view name() const override { return "convolution"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, weight -> dx. In a forward pass, it is a transposed convolution.
struct ConvolutionInputGradient : ConvolutionPass {
  using ConvolutionPass::ConvolutionPass;
  [[nodiscard]] std::string_view name() const override { return "convolution_input_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// dy, x -> dweight, dbias or absent
struct ConvolutionWeightGradient : ConvolutionPass {
  using ConvolutionPass::ConvolutionPass;
  [[nodiscard]] std::string_view name() const override { return "convolution_weight_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool can_accumulate() const override { return true; }
};

// Rejects an input or channel counts that do not fit the window and the groups.
TensorType convolution_weight_type(const TensorType& x, std::int64_t channels, const Window& window,
                                   std::int64_t groups);

TensorId convolution(Graph& graph, TensorId x, TensorId weight, TensorId bias, const Window& window,
                     std::int64_t groups);

// The same for a transposed convolution, whose weight is [in, out / groups, kernel...].
TensorType transposed_convolution_weight_type(const TensorType& x, std::int64_t channels, const Window& window,
                                              std::int64_t groups);

TensorId transposed_convolution(Graph& graph, TensorId x, TensorId weight, TensorId bias, const Window& window,
                                const Shape& output_padding, std::int64_t groups);

}  // namespace tutti::ops
