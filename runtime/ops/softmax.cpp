#include "runtime/ops/softmax.h"

#include "runtime/base/error.h"

namespace tutti::ops {

Signature Softmax::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0, 3);
  return {{x}, {x.master(x.shape)}};
}

bool Softmax::decompose(Graph& graph, const Node& node) const {
  using math::Function;
  StridedBuilder builder(graph);
  const Strided x = builder.whole(node.inputs[0]);
  const DType dtype = graph.type(node.outputs[0]).dtype;
  const Shape lines{x.shape[0], 1, x.shape[2]};
  const Strided largest = builder.reduce(math::Combine::max, x, lines, dtype);
  const Strided peak = builder.map(lines, {largest}, dtype, [&](ExpressionBuilder& terms, const auto& v) {
    return safe ? where(call(Function::equal, v[0], terms.constant(-kInfinity)), terms.constant(0), v[0]) : v[0];
  });
  const Strided powers =
      builder.map(x.shape, {x, peak}, dtype, [](auto&, const auto& v) { return call(Function::exp, v[0] - v[1]); });
  const Strided total = builder.reduce(math::Combine::sum, powers, lines, dtype);
  // The largest power is 1, unless all are 0.
  const Strided share = builder.map(lines, {total}, dtype, [](ExpressionBuilder& terms, const auto& v) {
    return terms.constant(1) / call(Function::maximum, v[0], terms.constant(1));
  });
  builder.apply(Function::multiply, x.shape, {powers, share}, dtype);
  graph.nodes().back().outputs = node.outputs;
  return true;
}

void Softmax::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  StridedBuilder builder(backward.graph());
  const Strided y = builder.whole(node.outputs[0]);
  const Strided dy = builder.whole(output_gradient);
  const DType dtype = builder.dtype(y);
  const Strided mean =
      builder.reduce(math::Combine::sum, builder.apply(math::Function::multiply, y.shape, {dy, y}, dtype),
                     {y.shape[0], 1, y.shape[2]}, dtype);
  const Strided dx = builder.map(y.shape, {dy, y, mean}, backward.graph().type(node.inputs[0]).dtype,
                                 [](auto&, const auto& v) { return v[1] * (v[0] - v[2]); });
  backward.pass(builder.dense(dx, builder.dtype(dx)), node.inputs[0]);
}

Strided softmax(StridedBuilder& builder, const Strided& x, std::size_t axis, bool safe) {
  if (axis >= x.shape.size() || !is_float(builder.dtype(x))) reject("its input or its axis is of the wrong type");
  const AxisOrder order = x.order();
  const TensorId lines = builder.dense(x, order, {outer_length_inner(x.shape, order, axis), builder.dtype(x)});
  return StridedBuilder::over(builder.graph().apply(make_op<Softmax>(safe), {lines}), x.shape, order);
}

}  // namespace tutti::ops
