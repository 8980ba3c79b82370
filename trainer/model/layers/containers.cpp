#include "runtime/ops/elementwise.h"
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

BuildLayer residual(const Setting& options) {
  options.allow({"layers", "shortcut", "name"});
  std::vector<Layer> shortcut;
  if (const auto list = options.find("shortcut"); list && !list->items().empty()) {
    shortcut.push_back({"shortcut", "sequential", list->value().where, chain(*list)});
  }
  return [shortcut, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    const TensorId y = body(model, x);
    return ops::add(model.graph(), y, model.apply(shortcut, x));
  };
}

}  // namespace

LayerKinds container_layers() { return {{"sequential", sequential}, {"repeat", repeat}, {"residual", residual}}; }

}  // namespace tutti
