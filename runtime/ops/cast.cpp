#include "runtime/ops/cast.h"

namespace tutti::ops {

Signature Cast::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0, 1);
  const TensorType& asked = given.output(0, 1);
  TensorType y = x.with(asked.dtype);
  y.shape[0] = asked.shape[0];
  return {{x}, {y}};
}

void Cast::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(node.op, {output_gradient}, node.inputs);
}

TensorId cast(Graph& graph, TensorId x, DType dtype) {
  const TensorType& type = graph.type(x);
  return type.dtype == dtype ? x : graph.apply(make_op<Cast>(), {x}, type.with(dtype));
}

}  // namespace tutti::ops
