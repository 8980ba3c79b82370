#include "runtime/ops/ramp.h"

#include "runtime/ops/strided.h"

namespace tutti::ops {
namespace {

// `values` times the slope on the side of 0 where `signs` lie. Both have one type, which the result has too.
TensorId times_slope(Graph& graph, const Ramp& ramp, TensorId values, TensorId signs) {
  StridedBuilder builder(graph);
  const TensorType type = graph.type(signs);
  const Shape flat{type.count()};
  const std::vector operands{StridedBuilder::over(values, flat, {0}), StridedBuilder::over(signs, flat, {0})};
  builder.map(flat, operands, type.dtype, [&](ExpressionBuilder& terms, const auto& v) {
    if (ramp.below == ramp.above) return v[0] * terms.constant(ramp.above);
    const Term is_above = call(math::Function::less, terms.constant(0), v[1]);
    return v[0] * where(is_above, terms.constant(ramp.above), terms.constant(ramp.below));
  });
  return graph.nodes().back().outputs[0] = graph.add_tensor(type);
}

}  // namespace

bool Ramp::decompose(Graph& graph, const Node& node) const {
  times_slope(graph, *this, node.inputs[0], node.inputs[0]);
  graph.nodes().back().outputs = node.outputs;
  return true;
}

void Ramp::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.pass(times_slope(backward.graph(), *this, output_gradient, node.outputs[0]), node.inputs[0]);
}

}  // namespace tutti::ops
