#pragma once

#include <optional>

#include "io/formats/yaml/setting.h"
#include "runtime/math/optimizers.h"

namespace tutti {

struct OptimizerSpec {
  math::OptimizerSettings rule;
  double learning_rate = 0;
  double weight_decay = 0;
  bool decay_biases = true;
  bool decay_norms = true;
  std::optional<double> clip_norm;
};

OptimizerSpec read_optimizer(const Setting& optimizer);

}  // namespace tutti
