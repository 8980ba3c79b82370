#include "runtime/ops/elementwise.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void Activation::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const bool from_output = math::with_activation(kind, [](auto f) { return decltype(f)::kSlopeFromOutput; });
  backward.emit(make_op<ActivationGradient>(kind), {output_gradient, from_output ? node.outputs[0] : node.inputs[0]},
                node.inputs);
}

void Sum::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  for (const TensorId term : node.inputs) backward.pass(output_gradient, term);
}

void Multiply::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  for (const std::size_t i : {0, 1}) backward.emit(node.op, {output_gradient, node.inputs[1 - i]}, {node.inputs[i]});
}

void Dropout::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(node.op, {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId activation(Graph& graph, TensorId x, math::ActivationKind kind) {
  return graph.apply(make_op<Activation>(kind), {x}, graph.type(x));
}

TensorId add(Graph& graph, TensorId a, TensorId b) {
  if (graph.shape(a) != graph.shape(b)) {
    reject("samples of shape {} and {} cannot be added; give both branches the same shape, for example with a shortcut",
           to_string(axes_from(graph.shape(a), 1)), to_string(axes_from(graph.shape(b), 1)));
  }
  return graph.apply(make_op<Sum>(), {a, to_layout(graph, b, graph.type(a).layout)}, graph.type(a));
}

TensorId multiply(Graph& graph, TensorId a, TensorId b) {
  if (graph.shape(a) != graph.shape(b)) {
    reject("samples of shape {} and {} cannot be multiplied; give both the same shape",
           to_string(axes_from(graph.shape(a), 1)), to_string(axes_from(graph.shape(b), 1)));
  }
  return graph.apply(make_op<Multiply>(), {a, to_layout(graph, b, graph.type(a).layout)}, graph.type(a));
}

TensorId dropout(Graph& graph, TensorId x, TensorId control, double rate, std::uint64_t key) {
  return rate == 0 ? x : graph.apply(make_op<Dropout>(rate, key), {x, control}, graph.type(x));
}

TensorId undo_relu(Graph& graph, TensorId output_gradient, TensorId y) {
  return graph.apply(make_op<ActivationGradient>(math::ActivationKind::relu), {output_gradient, y}, graph.type(y));
}

}  // namespace tutti::ops
