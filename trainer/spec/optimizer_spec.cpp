#include "trainer/spec/optimizer_spec.h"

namespace tutti {
namespace {

using math::OptimizerKind;

void allow_optimizer_keys(const Setting& optimizer, std::vector<std::string> keys) {
  keys.insert(keys.begin(), {"type", "lr", "weight_decay", "no_decay", "clip_norm"});
  optimizer.allow(keys);
}

math::OptimizerSettings read_rule(const Setting& optimizer) {
  allow_optimizer_keys(optimizer, {"momentum", "nesterov", "betas", "eps", "alpha"});
  math::OptimizerSettings rule;
  std::vector<std::pair<std::string, OptimizerKind>> kinds;
  kinds.reserve(math::kOptimizers.size());
  for (const math::OptimizerFacts& facts : math::kOptimizers) {
    kinds.emplace_back(facts.name, static_cast<OptimizerKind>(kinds.size()));
  }
  rule.kind = optimizer.at("type").choice(kinds);
  if (rule.kind == OptimizerKind::sgd) {
    allow_optimizer_keys(optimizer, {"momentum", "nesterov"});
    rule.momentum = optimizer.get("momentum", "0").number(kZeroToOne);
    const Setting nesterov = optimizer.get("nesterov", "false");
    rule.nesterov = nesterov.boolean();
    if (rule.nesterov && rule.momentum == 0) nesterov.complain("needs a momentum above 0");
    return rule;
  }
  if (rule.kind == OptimizerKind::rmsprop) {
    allow_optimizer_keys(optimizer, {"alpha", "eps", "momentum"});
    rule.beta2 = optimizer.get("alpha", "0.99").number(kBelowOne);
    rule.momentum = optimizer.get("momentum", "0").number(kZeroToOne);
  } else {
    allow_optimizer_keys(optimizer, {"betas", "eps"});
    const Setting betas = optimizer.get("betas", "[0.9, 0.999]");
    const std::vector<double> pair = betas.numbers(kBelowOne);
    if (pair.size() != 2) betas.complain("must be a list of two numbers");
    rule.beta1 = pair[0];
    rule.beta2 = pair[1];
  }
  // A smaller one is 0 in fp32, and a gradient of 0 would then give 0 / 0.
  rule.eps = optimizer.get("eps", "1e-8").number({1e-37, kUnbounded, true, false, "a number of at least 1e-37"});
  return rule;
}

}  // namespace

OptimizerSpec read_optimizer(const Setting& optimizer) {
  OptimizerSpec spec;
  spec.rule = read_rule(optimizer);
  spec.learning_rate =
      optimizer.get("lr", spec.rule.kind == OptimizerKind::rmsprop ? "0.01" : "0.001").number(kNotNegative);
  spec.weight_decay = optimizer.get("weight_decay", "0").number(kNotNegative);
  for (const Setting& exempt : optimizer.get("no_decay", "[]").items()) {
    *exempt.choice<bool*>({{"biases", &spec.decay_biases}, {"norms", &spec.decay_norms}}) = false;
  }
  if (const auto clip_norm = optimizer.find("clip_norm")) spec.clip_norm = clip_norm->number(kPositive);
  return spec;
}

}  // namespace tutti
