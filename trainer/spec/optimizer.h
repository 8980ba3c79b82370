#pragma once

#include <optional>

#include "io/formats/yaml/setting.h"
#include "runtime/math/optimizers.h"
#include "runtime/ops/update.h"
#include "trainer/model/parameter_store.h"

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

// Covers `values` of the flat parameters, counting from its start.
std::vector<ops::DecaySegment> decay_segments(const OptimizerSpec& spec, const ParameterStore& state, Range values);

}  // namespace tutti
