#include "runtime/ops/update.h"

#include <fmt/core.h>

namespace tutti::ops {

std::vector<std::string> Update::describe() const {
  return {math::facts_of(settings.kind).name, clip_norm > 0 ? fmt::format("clip_norm {}", clip_norm) : ""};
}

Signature Update::infer(const GivenTypes& given) const {
  const TensorType& values = given.input(kFirstGradient);
  const Slot state = updated(values);
  const int moments = math::moment_count(settings);
  Signature signature{{StepControl::type(), LossTotals::type(), optional(SquaredNorm::type())},
                      {state, moments > 0 ? state : optional(state), moments > 1 ? state : optional(state)}};
  signature.inputs.resize(given.input_count(), values);
  if (given.output_count() > kNorms) signature.outputs.push_back(optional(UpdateNorms::type()));
  return signature;
}

Signature GuardStep::infer(const GivenTypes& given) const {
  const Slot statistics = given.has_input(0) ? given.input(0) : absent();
  return {{statistics, optional(SquaredNorm::type())}, {updated(LossTotals::type()), updated(statistics)}};
}

Signature SquaredNorm::infer(const GivenTypes& given) const { return {{given.input(0)}, {type()}}; }

}  // namespace tutti::ops
