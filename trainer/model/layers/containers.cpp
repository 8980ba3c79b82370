#include "runtime/ops/elementwise.h"
#include "runtime/ops/rearrange.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

BuildLayer chain(const Setting& list) {
  return [layers = read_layers(list)](ModelBuilder& model, TensorId x) { return model.apply(layers, x); };
}

BuildLayer sequential(const Setting& options) {
  allow_options(options, {"layers"});
  return chain(options.at("layers"));
}

BuildLayer repeat(const Setting& options) {
  allow_options(options, {"times", "layers"});
  const std::int64_t times = options.at("times").integer(1, kMostLayers);
  return [times, where = options.value().where, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    for (std::int64_t i = 0; i < times; ++i) x = model.apply({std::to_string(i), "sequential", where, body}, x);
    return x;
  };
}

// Runs each branch from `x`, with the padding mask that entered.
std::vector<TensorId> branch_out(ModelBuilder& model, TensorId x, const std::vector<BuildLayer>& branches) {
  const TensorId entering = model.mask();
  std::vector<ModelValue> ends;
  for (const BuildLayer& branch : branches) {
    model.mask_steps(entering);
    const TensorId end = branch(model, x);
    ends.push_back({end, model.mask()});
  }
  return model.join(ends);
}

TensorId identity(ModelBuilder& /*model*/, TensorId x) { return x; }

// A list of layers under a name of its own.
BuildLayer branch(const std::string& name, const Setting& list) {
  const bool is_empty = list.items().empty();
  const Layer layer{name, is_empty ? "identity" : "sequential", list.value().where, is_empty ? identity : chain(list)};
  return [layer](ModelBuilder& model, TensorId x) { return model.apply(layer, x); };
}

BuildLayer residual(const Setting& options) {
  allow_options(options, {"layers", "shortcut"});
  const std::optional<Setting> list = options.find("shortcut");
  const std::vector<BuildLayer> branches{chain(options.at("layers")),
                                         list && !list->items().empty() ? branch("shortcut", *list) : identity};
  return [branches](ModelBuilder& model, TensorId x) {
    const std::vector<TensorId> ends = branch_out(model, x, branches);
    return ops::add(model.graph(), ends[0], ends[1]);
  };
}

std::vector<BuildLayer> read_branches(const Setting& list) {
  std::vector<BuildLayer> branches;
  for (const Setting& layers : list.items()) {
    if (layers.value().kind != Value::Kind::list) {
      layers.complain("must be a list of layers, as [relu], or [] for the input itself");
    }
    branches.push_back(branch(std::to_string(branches.size()), layers));
  }
  if (branches.size() < 2) list.complain("needs at least two lists of layers; add [] for the input itself");
  return branches;
}

BuildLayer concat(const Setting& options) {
  const bool joins_named = options.find("from") && !options.find("branches");
  (joins_named ? allow_join_options : allow_options)(options, {"branches", "axis"});
  const std::vector<BuildLayer> branches =
      joins_named ? std::vector<BuildLayer>{} : read_branches(options.at("branches"));
  return [branches, axis = options.get("axis", "0").integer(-kLargestCount)](ModelBuilder& model, TensorId x) {
    return ops::concat(model.graph(), branches.empty() ? model.operands() : branch_out(model, x, branches), axis);
  };
}

template <TensorId (*kCombine)(Graph&, TensorId, TensorId)>
BuildLayer combine(const Setting& options) {
  allow_join_options(options, {});
  return [](ModelBuilder& model, TensorId x) {
    for (const TensorId next : std::span(model.operands()).subspan(1)) x = kCombine(model.graph(), x, next);
    return x;
  };
}

}  // namespace

LayerKinds container_layers() {
  return {{"sequential", sequential}, {"repeat", repeat},         {"residual", residual},
          {"concat", concat},         {"add", combine<ops::add>}, {"multiply", combine<ops::multiply>}};
}

}  // namespace tutti
