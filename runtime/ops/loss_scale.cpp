#include "runtime/ops/loss_scale.h"

namespace tutti::ops {

Signature AdaptLossScale::infer(const GivenTypes& /*given*/) const {
  return {{SquaredNorm::type()}, {LossTotals::type(), updated(LossTotals::type()), updated(LossScale::type())}};
}

}  // namespace tutti::ops
