#include "trainer/compile/parameter_groups.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.h"

namespace tutti {
namespace {

bool is_trained(const StateTensor& tensor) {
  return tensor.place.region == Region::parameters || tensor.place.region == Region::tables;
}

// A tied tensor answers to each of its names.
bool picks(const NamePatterns& patterns, const ParameterStore& state, const std::string& name) {
  const auto picks_alias = [&](const auto& alias) {
    return alias.second == name && any_matches(patterns, alias.first);
  };
  return any_matches(patterns, name) || std::ranges::any_of(state.aliases(), picks_alias);
}

void require_matches(const OptimizerSpec& spec, const ParameterStore& state) {
  std::vector<std::string> trained;
  std::vector<std::string> all;
  for (const StateTensor& tensor : state.tensors()) {
    if (is_trained(tensor)) trained.push_back(tensor.name);
    if (!tensor.role.is_statistic) all.push_back(tensor.name);
  }
  for (const auto& [alias, name] : state.aliases()) {
    if (std::ranges::count(trained, name) > 0) trained.push_back(alias);
  }
  NamePatterns patterns = spec.muon.adamw_for;
  for (const ParameterGroup& group : spec.groups)
    patterns.insert(patterns.end(), group.patterns.begin(), group.patterns.end());
  for (const NamePattern& pattern : patterns) pattern.require_match(trained, "the parameters that are trained");
  for (const NamePattern& pattern : spec.layer_decay.blocks) pattern.require_match(all, "the model's parameters");
}

const ParameterGroup* group_of(const OptimizerSpec& spec, const ParameterStore& state, const std::string& name) {
  const ParameterGroup* found = nullptr;
  for (const ParameterGroup& group : spec.groups) {
    if (!picks(group.patterns, state, name)) continue;
    if (found != nullptr) {
      reject("{}: {} and {} both match the parameter '{}'. A parameter has one group at most, so narrow one of them",
             group.where, found->key, group.key, name);
    }
    found = &group;
  }
  return found;
}

// The leading parts of the name that a pattern matches, or nothing.
std::string block_of(const NamePatterns& blocks, const std::string& name) {
  for (const NamePattern& pattern : blocks) {
    if (const auto rest = pattern.replace(name, "")) return name.substr(0, name.size() - rest->size());
  }
  return "";
}

// How many levels follow that of each parameter. A level is a block, or all that lies between two blocks or at an end.
// Frozen parameters count, so that freezing a block leaves the others' rates as they are.
std::map<std::string, int> levels_above(const LayerDecay& decay, const ParameterStore& state) {
  std::map<std::string, int> levels;
  std::map<std::string, int> level_of_block;
  int count = 0;
  bool is_between = false;
  for (const StateTensor& tensor : state.tensors()) {
    if (tensor.role.is_statistic) continue;
    const std::string block = block_of(decay.blocks, tensor.name);
    if (block.empty() ? !is_between : !level_of_block.contains(block)) {
      level_of_block[block] = ++count;
      is_between = block.empty();
    }
    levels[tensor.name] = level_of_block[block];
  }
  for (auto& [name, level] : levels) level = count - level;
  return levels;
}

}  // namespace

std::map<std::string, Treatment> assign_treatments(const OptimizerSpec& spec, const ParameterStore& state) {
  require_matches(spec, state);
  const std::map<std::string, int> levels = levels_above(spec.layer_decay, state);
  std::map<std::string, Treatment> treatments;
  for (const StateTensor& tensor : state.tensors()) {
    if (!is_trained(tensor)) continue;
    Treatment own{std::pow(spec.layer_decay.factor, levels.at(tensor.name)), spec.weight_decay};
    if (const ParameterGroup* group = group_of(spec, state, tensor.name)) {
      own.rate_scale *= group->rate_scale;
      own.weight_decay = group->weight_decay.value_or(own.weight_decay);
    }
    own.is_exempt = (tensor.role.is_bias && !spec.decay_biases) || (tensor.role.is_norm && !spec.decay_norms);
    if (own.is_exempt) own.weight_decay = 0;
    // A learnt token of shape [1, 1, width] is a vector.
    const std::int64_t rows = tensor.type.shape[0];
    own.is_orthogonalised = spec.rule.kind == math::OptimizerKind::muon && !tensor.role.is_norm && rows > 1 &&
                            tensor.type.count() > rows && !picks(spec.muon.adamw_for, state, tensor.name);
    treatments[tensor.name] = own;
  }
  return treatments;
}

}  // namespace tutti
