#include "runtime/ops/convolution.h"

#include "runtime/base/error.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/elementwise.h"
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

}  // namespace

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
  const TensorId dy = relu ? undo_relu(backward.graph(), output_gradient, node.outputs[0]) : output_gradient;
  backward.emit(make_op<ConvolutionWeightGradient>(window, groups), {dy, node.inputs[0]},
                {node.inputs[1], node.inputs[2]});
  backward.emit(make_op<ConvolutionInputGradient>(window, groups), {dy, node.inputs[1]}, {node.inputs[0]});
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
  const TensorType y{window.output_shape(graph.shape(x), graph.shape(weight)[0]), graph.type(x).dtype,
                     Layout::channels_last};
  return graph.apply(make_op<Convolution>(window, groups), {to_layout(graph, x, y.layout), weight, bias}, y);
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
  return bias == kNoTensor ? y : graph.apply(make_op<Bias>(), {y, bias}, type);
}

}  // namespace tutti::ops
