#pragma once

#include <optional>

#include "runtime/math/optimizers.h"
#include "runtime/ops/update.h"
#include "trainer/document/setting.h"
#include "trainer/model/model_state.h"

namespace tutti {

struct OptimizerConfig {
  math::OptimizerSettings rule;
  double learning_rate = 0;
  double weight_decay = 0;
  bool decay_biases = true;
  bool decay_norms = true;
  std::optional<double> clip_norm;
};

OptimizerConfig read_optimizer(const Setting& optimizer);

// Covers `values` of the flat parameters, counting from its start.
std::vector<ops::DecaySegment> decay_segments(const OptimizerConfig& config, const ModelState& state, Range values);

}  // namespace tutti
