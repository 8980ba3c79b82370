#include "runtime/ops/layer_norm.h"

#include "runtime/ops/layout.h"

namespace tutti::ops {

void LayerNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<LayerNormGradient>(), {output_gradient, node.inputs[0], node.inputs[1], node.outputs[1]},
                node.inputs);
}

TensorId layer_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, double eps) {
  x = to_layout(graph, x, Layout::row_major);
  const TensorType& type = graph.type(x);
  const TensorId y = graph.add_tensor(type);
  const TensorId saved = graph.add_tensor({{type.count() / type.shape.back(), 2}, master_dtype(type.dtype)});
  graph.add_node(make_op<LayerNorm>(eps), {x, weight, bias}, {y, saved});
  return y;
}

}  // namespace tutti::ops
