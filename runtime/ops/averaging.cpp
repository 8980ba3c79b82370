#include "runtime/ops/averaging.h"

#include "runtime/ops/control.h"

namespace tutti::ops {

Signature ReplicaChange::infer(const GivenTypes& given) const {
  const TensorType& parameters = given.input(1);
  return {{StepControl::type(), parameters, optional(parameters)}, {parameters}};
}

Signature AdoptChange::infer(const GivenTypes& given) const {
  const TensorType& change = given.input(1);
  const Slot state = updated(change);
  return {{StepControl::type(), change}, {state, optional(state), optional(state), TensorType{{2}, DType::f64}}};
}

}  // namespace tutti::ops
