#include "runtime/ops/bias.h"

namespace tutti::ops {

Signature Bias::infer(const GivenTypes& given) const {
  const TensorType x = given.input(0, 2).with(Layout::channels_last);
  return {{x, TensorType{{x.shape[1]}, x.dtype}}, {x}};
}

Signature BiasGradient::infer(const GivenTypes& given) const {
  const auto [in, out] = Bias().infer(given);
  return {out, {in[1]}};
}

void Bias::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<BiasGradient>(), {output_gradient}, {node.inputs[1]});
  backward.pass(output_gradient, node.inputs[0]);
}

}  // namespace tutti::ops
