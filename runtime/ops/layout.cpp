#include "runtime/ops/layout.h"

namespace tutti::ops {

void View::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(node.op, {output_gradient}, node.inputs);
}

void Relayout::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(node.op, {output_gradient}, node.inputs);
}

TensorId to_layout(Graph& graph, TensorId x, Layout layout) {
  const TensorType& type = graph.type(x);
  if (type.layout == layout || type.shape.size() < 3) return x;
  const bool same_order = type.shape[1] == 1 || element_count(axes_from(type.shape, 2)) == 1;
  return graph.apply(same_order ? make_op<View>() : make_op<Relayout>(), {x}, {type.shape, type.dtype, layout});
}

TensorId reshape(Graph& graph, TensorId x, Shape shape) {
  return graph.apply(make_op<View>(), {to_layout(graph, x, Layout::row_major)},
                     {std::move(shape), graph.type(x).dtype});
}

}  // namespace tutti::ops
