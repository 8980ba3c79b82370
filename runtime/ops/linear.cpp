#include "runtime/ops/linear.h"

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

double product_flops(const Graph& graph, TensorId y, TensorId weight) {
  return 2 * static_cast<double>(graph.type(y).count()) *
         static_cast<double>(element_count(axes_from(graph.shape(weight), 1)));
}

double Linear::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.outputs[0], node.inputs[1]);
}

double LinearInputGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.inputs[1]);
}

double LinearWeightGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.outputs[0]);
}

void Linear::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const TensorId dy = relu ? undo_relu(backward.graph(), output_gradient, node.outputs[0]) : output_gradient;
  backward.emit(make_op<LinearWeightGradient>(), {dy, node.inputs[0]}, {node.inputs[1], node.inputs[2]});
  backward.emit(make_op<LinearInputGradient>(), {dy, node.inputs[1]}, {node.inputs[0]});
}

TensorId linear(Graph& graph, TensorId x, TensorId weight, TensorId bias) {
  x = to_layout(graph, x, Layout::row_major);
  TensorType y = graph.type(x);
  y.shape.back() = graph.shape(weight)[0];
  return graph.apply(make_op<Linear>(), {x, weight, bias}, y);
}

}  // namespace tutti::ops
