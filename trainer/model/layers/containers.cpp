#include "runtime/ops/elementwise.h"
#include "runtime/ops/rearrange.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

BuildLayer chain(const Setting& list) {
  return [layers = read_layers(list)](ModelBuilder& model, TensorId x) { return model.apply(layers, x); };
}

BuildLayer sequential(const Setting& options) {
  options.allow({"layers", "name"});
  return chain(options.at("layers"));
}

BuildLayer repeat(const Setting& options) {
  options.allow({"times", "layers", "name"});
  const std::int64_t times = options.at("times").integer(1, kMostLayers);
  return [times, where = options.value().where, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    for (std::int64_t i = 0; i < times; ++i) x = model.apply({std::to_string(i), "sequential", where, body}, x);
    return x;
  };
}

// A padding mask that one branch ends with holds after the join. Each branch starts with the one that entered.
class Branching {
 public:
  explicit Branching(ModelBuilder& model) : model_(model), entering_(model.mask()) {}

  template <class Build>
  TensorId add(Build build) {
    model_.mask_steps(entering_);
    const TensorId y = build();
    if (joined_ == kNoTensor) joined_ = model_.mask();
    model_.mask_steps(joined_);
    return y;
  }

 private:
  ModelBuilder& model_;
  TensorId entering_;
  TensorId joined_ = kNoTensor;
};

BuildLayer residual(const Setting& options) {
  options.allow({"layers", "shortcut", "name"});
  std::vector<Layer> shortcut;
  if (const auto list = options.find("shortcut"); list && !list->items().empty()) {
    shortcut.push_back({"shortcut", "sequential", list->value().where, chain(*list)});
  }
  return [shortcut, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    Branching branching(model);
    const TensorId y = branching.add([&] { return body(model, x); });
    return ops::add(model.graph(), y, branching.add([&] { return model.apply(shortcut, x); }));
  };
}

BuildLayer concat(const Setting& options) {
  options.allow({"branches", "axis", "name"});
  const Setting list = options.at("branches");
  std::vector<Layer> branches;
  for (const Setting& branch : list.items()) {
    if (branch.value().kind != Value::Kind::list) {
      branch.complain("must be a list of layers, as [relu], or [] for the input itself");
    }
    const bool is_empty = branch.items().empty();
    const BuildLayer identity = [](ModelBuilder& /*model*/, TensorId x) { return x; };
    branches.push_back({std::to_string(branches.size()), is_empty ? "identity" : "sequential", branch.value().where,
                        is_empty ? identity : chain(branch)});
  }
  if (branches.size() < 2) list.complain("needs at least two lists of layers; add [] for the input itself");
  return [branches, axis = options.get("axis", "0").integer(-kLargestCount)](ModelBuilder& model, TensorId x) {
    std::vector<TensorId> parts;
    parts.reserve(branches.size());
    Branching branching(model);
    for (const Layer& branch : branches) parts.push_back(branching.add([&] { return model.apply(branch, x); }));
    return ops::concat(model.graph(), parts, axis);
  };
}

}  // namespace

LayerKinds container_layers() {
  return {{"sequential", sequential}, {"repeat", repeat}, {"residual", residual}, {"concat", concat}};
}

}  // namespace tutti
