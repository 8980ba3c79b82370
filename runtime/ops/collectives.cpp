#include "runtime/ops/collectives.h"

#include "runtime/ops/control.h"

namespace tutti::ops {

Signature WeighReplica::infer(const GivenTypes& given) const {
  return {{StepControl::type()}, {updated(given.output(0))}};
}

std::vector<std::string> InPlaceCollective::describe() const {
  return {as_bf16 ? "as bf16" : "", in_background ? "in background" : "", shared ? "between nodes" : ""};
}

Signature InPlaceCollective::infer(const GivenTypes& given) const { return {{}, {updated(given.output(0))}}; }

Signature AllReduce::infer(const GivenTypes& given) const {
  Signature signature = InPlaceCollective::infer(given);
  if (given.has_input(0)) signature.inputs = {TensorType{{1}, DType::i32}};
  return signature;
}

Signature AllGather::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0);
  const std::int64_t ranks = given.output(0, 1).shape[0];
  return {{x}, {TensorType{concatenate({ranks}, x.shape), x.dtype}}};
}

Signature Barrier::infer(const GivenTypes& /*given*/) const { return {}; }

}  // namespace tutti::ops
