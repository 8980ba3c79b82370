#include "runtime/ops/layout.h"

namespace tutti::ops {

Signature View::infer(const GivenTypes& given) const {
  const TensorType& y = given.output(0);
  return {{any_shape(y)}, {y}};
}

Signature Relayout::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0, 3);
  return {{x}, {x.with(x.layout == Layout::row_major ? Layout::channels_last : Layout::row_major)}};
}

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
  return same_order ? graph.apply(make_op<View>(), {x}, type.with(layout)) : graph.apply(make_op<Relayout>(), {x});
}

TensorId reshape(Graph& graph, TensorId x, Shape shape) {
  return graph.apply(make_op<View>(), {to_layout(graph, x, Layout::row_major)},
                     {std::move(shape), graph.type(x).dtype});
}

}  // namespace tutti::ops
