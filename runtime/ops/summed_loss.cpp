#include "runtime/ops/summed_loss.h"

#include "runtime/ops/loss_scale.h"
#include "runtime/ops/strided.h"

namespace tutti::ops {

Signature SummedLoss::infer(const GivenTypes& given) const {
  const TensorType number{{1}, given.input(0).dtype};
  return {{number, number, optional(LossScale::type())}, {LossTotals::type()}};
}

bool SummedLoss::decompose(Graph& graph, const Node& node) const {
  static_assert(offsetof(LossTotals, loss) == 0 && offsetof(LossTotals, weight) == sizeof(double));
  StridedBuilder builder(graph);
  const Strided zeros = builder.full({LossTotals::type().count() - 2}, 0, DType::f64);
  builder.concat({builder.whole(node.inputs[0]), builder.whole(node.inputs[1]), zeros}, 0, DType::f64);
  graph.nodes().back().outputs = node.outputs;
  return true;
}

void SummedLoss::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  using math::Function;
  static_assert(offsetof(LossScale, doublings) == 0);
  StridedBuilder builder(backward.graph());
  const auto first_of = [](TensorId id) { return Strided{id, {1}, {{0}}}; };
  const Strided factor =
      output_gradient == kUnitGradient ? builder.full({1}, 1, DType::f64) : first_of(output_gradient);
  const Strided doublings = node.inputs[2] == kNoTensor ? builder.full({1}, -LossScale::kFirstExponent, DType::f64)
                                                        : first_of(node.inputs[2]);
  const DType dtype = backward.graph().type(node.inputs[0]).dtype;
  const Strided seed = builder.map({1}, {factor, doublings}, dtype, [&](ExpressionBuilder& terms, const auto& v) {
    const Term scale = call(Function::pow, terms.constant(2), v[1] + terms.constant(LossScale::kFirstExponent));
    return v[0] * scale / terms.constant(divisor);
  });
  backward.pass(seed.tensor, node.inputs[0]);
}

}  // namespace tutti::ops
