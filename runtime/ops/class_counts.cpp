#include "runtime/ops/class_counts.h"

#include "runtime/ops/control.h"
#include "runtime/ops/loss.h"

namespace tutti::ops {

Signature CountClasses::infer(const GivenTypes& given) const {
  const TensorType& output = given.input(0, 2);
  return {{output, any_shape(target_type(output, LossKind::cross_entropy)), StepControl::type()},
          {updated(TensorType{{kRows, class_count(output.shape)}, DType::f64})}};
}

}  // namespace tutti::ops
