#include "runtime/ops/convolution.h"

#include "runtime/base/error.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"

namespace tutti::ops {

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

TensorType convolution_weight_type(const TensorType& x, std::int64_t channels, const Window& window,
                                   std::int64_t groups) {
  const Shape y = window.output_shape(x.shape, channels);
  if (x.shape[1] % groups != 0 || y[1] % groups != 0) {
    reject("groups is {}, but must divide both the {} input and the {} output channels", groups, x.shape[1], y[1]);
  }
  return {concatenate({channels, x.shape[1] / groups}, window.kernel), x.dtype, Layout::channels_last};
}

TensorId convolution(Graph& graph, TensorId x, TensorId weight, TensorId bias, const Window& window,
                     std::int64_t groups) {
  const TensorType y{window.output_shape(graph.shape(x), graph.shape(weight)[0]), graph.type(x).dtype,
                     Layout::channels_last};
  return graph.apply(make_op<Convolution>(window, groups), {to_layout(graph, x, y.layout), weight, bias}, y);
}

}  // namespace tutti::ops
