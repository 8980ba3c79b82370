#pragma once

#include <optional>

#include "io/weights/name_pattern.h"
#include "runtime/math/optimizers.h"

namespace tutti {

struct ParameterGroup {
  std::string where, key;  // "run.yaml:20" and "optimizer.groups.1", for messages
  NamePatterns patterns;
  double rate_scale = 1;  // its rate over the optimizer's
  std::optional<double> weight_decay;
};

// Each block has `factor` times the rate of the one after it.
struct LayerDecay {
  double factor = 1;
  NamePatterns blocks;
};

struct MuonSpec {
  NamePatterns adamw_for;
  std::int64_t newton_schulz_steps = 0;
  bool matches_adamw = false;  // in the size of its steps
};

struct OptimizerSpec {
  math::OptimizerSettings rule;
  double learning_rate = 0;
  double weight_decay = 0;
  bool decay_biases = true;
  bool decay_norms = true;
  std::optional<double> clip_norm;
  std::vector<ParameterGroup> groups;
  LayerDecay layer_decay;
  MuonSpec muon;
};

// An exponential moving average of the parameters.
struct EmaSpec {
  double decay = 0;
  bool warms_up = false;
};

OptimizerSpec read_optimizer(const Setting& optimizer);
EmaSpec read_ema(const Setting& ema);

}  // namespace tutti
