#include "trainer/spec/optimizer_spec.h"

namespace tutti {
namespace {

using math::OptimizerKind;

void allow_optimizer_keys(const Setting& optimizer, std::vector<std::string> keys) {
  keys.insert(keys.begin(), {"type", "lr", "weight_decay", "no_decay", "clip_norm", "groups", "layer_decay"});
  optimizer.allow(keys);
}

math::OptimizerSettings read_rule(const Setting& optimizer) {
  allow_optimizer_keys(optimizer,
                       {"momentum", "nesterov", "betas", "eps", "alpha", "adamw_for", "ns_steps", "adjust_lr_fn"});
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
    if (rule.kind == OptimizerKind::muon) {
      allow_optimizer_keys(optimizer,
                           {"betas", "eps", "momentum", "nesterov", "adamw_for", "ns_steps", "adjust_lr_fn"});
      rule.momentum = optimizer.get("momentum", "0.95").number(kBelowOne);
      rule.nesterov = optimizer.get("nesterov", "true").boolean();
    } else {
      allow_optimizer_keys(optimizer, {"betas", "eps"});
    }
    const Setting betas = optimizer.get("betas", "[0.9, 0.999]");
    const std::vector<double> pair = betas.numbers(kBelowOne);
    if (pair.size() != 2) betas.complain("must be a list of two numbers");
    rule.beta1 = pair[0];
    rule.beta2 = pair[1];
  }
  // A smaller one is 0 in fp32, and a gradient of 0 would then give 0 / 0.
  rule.eps = optimizer.get("eps", rule.kind == OptimizerKind::lamb ? "1e-6" : "1e-8")
                 .number({1e-37, kUnbounded, true, false, "a number of at least 1e-37"});
  return rule;
}

NamePatterns some_patterns(const Setting& setting) {
  NamePatterns patterns = read_patterns(setting, setting.path());
  if (patterns.empty()) setting.complain("is an empty list; give at least one name");
  return patterns;
}

ParameterGroup read_group(const Setting& setting, double learning_rate) {
  setting.allow({"match", "lr", "weight_decay"});
  ParameterGroup group{setting.value().where, setting.path(), some_patterns(setting.at("match")), 1, std::nullopt};
  if (const auto rate = setting.find("lr")) {
    if (learning_rate == 0) rate->complain("follows the schedule of optimizer.lr, which must then be above 0");
    group.rate_scale = rate->number(kNotNegative) / learning_rate;
  }
  if (const auto decay = setting.find("weight_decay")) group.weight_decay = decay->number(kNotNegative);
  if (!setting.find("lr") && !group.weight_decay) setting.complain("changes nothing. Give it lr or weight_decay");
  return group;
}

MuonSpec read_muon(const Setting& optimizer) {
  const Setting others = optimizer.get("adamw_for", "[]");
  return {
      read_patterns(others, others.path()), optimizer.get("ns_steps", "5").integer(1, 99),
      optimizer.get("adjust_lr_fn", "match_rms_adamw").choice<bool>({{"original", false}, {"match_rms_adamw", true}})};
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
  if (const auto groups = optimizer.find("groups")) {
    for (const Setting& group : groups->items()) spec.groups.push_back(read_group(group, spec.learning_rate));
  }
  if (const auto decay = optimizer.find("layer_decay")) {
    decay->allow({"factor", "blocks"});
    spec.layer_decay = {decay->at("factor").number({0, 1, false, true, "a number above 0, and at most 1"}),
                        some_patterns(decay->at("blocks"))};
  }
  if (spec.rule.kind == OptimizerKind::muon) spec.muon = read_muon(optimizer);
  return spec;
}

EmaSpec read_ema(const Setting& ema) {
  ema.allow({"decay", "warmup"});
  return {ema.at("decay").number(kBelowOne), ema.get("warmup", "false").boolean()};
}

}  // namespace tutti
