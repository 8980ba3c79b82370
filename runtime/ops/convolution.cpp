#include "runtime/ops/convolution.h"

#include "runtime/base/error.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"

namespace tutti::ops {
namespace {

TensorType weight_type(DType dtype, std::int64_t first, std::int64_t second, const Window& window,
                       std::int64_t groups) {
  return {concatenate({first, second / groups}, window.kernel), dtype, Layout::channels_last};
}

void check_groups(std::int64_t groups, std::int64_t in, std::int64_t out) {
  if (in % groups == 0 && out % groups == 0) return;
  reject("groups is {}, but must divide both the {} input and the {} output channels", groups, in, out);
}

// The operands of the forward pass, which the two gradients have in other roles.
struct ConvolutionTypes {
  TensorType x, weight, bias, y;

  ConvolutionTypes(const ConvolutionPass& op, const TensorType& input, std::int64_t channels)
      : x(input.with(Layout::channels_last)),
        weight(convolution_weight_type(x, channels, op.window, op.groups)),
        bias{{channels}, x.dtype},
        y{op.window.output_shape(x.shape, channels), x.dtype, x.layout} {}
};

}  // namespace

std::vector<std::string> ConvolutionPass::describe() const {
  return {window.describe(), groups > 1 ? fmt::format("groups {}", groups) : ""};
}

std::vector<std::string> Convolution::describe() const {
  std::vector<std::string> settings = ConvolutionPass::describe();
  if (relu) settings.emplace_back("relu");
  return settings;
}

Signature Convolution::infer(const GivenTypes& given) const {
  const ConvolutionTypes types(*this, given.input(0), given.input(1, 1).shape[0]);
  return {{types.x, types.weight, optional(types.bias)}, {types.y}};
}

// With a stride, inputs of several sizes give the same dy.
Signature ConvolutionInputGradient::infer(const GivenTypes& given) const {
  const ConvolutionTypes types(*this, given.output(0), given.input(1, 1).shape[0]);
  return {{types.y, types.weight}, {types.x}};
}

Signature ConvolutionWeightGradient::infer(const GivenTypes& given) const {
  const ConvolutionTypes types(*this, given.input(1), given.input(0, 2).shape[1]);
  return {{types.y, types.x}, {types.weight, optional(types.bias)}};
}

double Convolution::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.outputs[0], node.inputs[1]);
}

double ConvolutionInputGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.inputs[1]);
}

double ConvolutionWeightGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.outputs[0]);
}

void Convolution::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<ConvolutionWeightGradient>(window, groups), {output_gradient, node.inputs[0]},
                {node.inputs[1], node.inputs[2]});
  backward.emit(make_op<ConvolutionInputGradient>(window, groups), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

void ConvolutionInputGradient::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<ConvolutionWeightGradient>(window, groups), {node.inputs[0], output_gradient},
                {node.inputs[1], kNoTensor});
  backward.emit(make_op<Convolution>(window, groups), {output_gradient, node.inputs[1], kNoTensor}, {node.inputs[0]});
}

TensorType convolution_weight_type(const TensorType& x, std::int64_t channels, const Window& window,
                                   std::int64_t groups) {
  const Shape y = window.output_shape(x.shape, channels);
  check_groups(groups, x.shape[1], y[1]);
  return weight_type(x.dtype, channels, x.shape[1], window, groups);
}

TensorId convolution(Graph& graph, TensorId x, TensorId weight, TensorId bias, const Window& window,
                     std::int64_t groups) {
  return graph.apply(make_op<Convolution>(window, groups), {to_layout(graph, x, Layout::channels_last), weight, bias});
}

TensorType transposed_convolution_weight_type(const TensorType& x, std::int64_t channels, const Window& window,
                                              std::int64_t groups) {
  window.check_axes(x.shape);
  check_groups(groups, x.shape[1], channels);
  return weight_type(x.dtype, x.shape[1], channels, window, groups);
}

TensorId transposed_convolution(Graph& graph, TensorId x, TensorId weight, TensorId bias, const Window& window,
                                const Shape& output_padding, std::int64_t groups) {
  const TensorType type{window.transposed_shape(graph.shape(x), graph.shape(weight)[1] * groups, output_padding),
                        graph.type(x).dtype, Layout::channels_last};
  const TensorId y =
      graph.apply(make_op<ConvolutionInputGradient>(window, groups), {to_layout(graph, x, type.layout), weight}, type);
  return bias == kNoTensor ? y : graph.apply(make_op<Bias>(), {y, bias});
}

}  // namespace tutti::ops
