#include "runtime/ops/elementwise.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

using math::ActivationKind;

template <ActivationKind kKind>
BuildLayer activation(const Setting& options) {
  options.allow({"name"});
  return [](ModelBuilder& model, TensorId x) { return ops::activation(model.graph(), x, kKind); };
}

BuildLayer gelu(const Setting& options) {
  options.allow({"approximate", "name"});
  const auto kind = options.get("approximate", "none")
                        .choice<ActivationKind>({{"none", ActivationKind::gelu}, {"tanh", ActivationKind::tanh_gelu}});
  return [=](ModelBuilder& model, TensorId x) { return ops::activation(model.graph(), x, kind); };
}

}  // namespace

LayerKinds activation_layers() {
  return {{"relu", activation<ActivationKind::relu>},
          {"gelu", gelu},
          {"silu", activation<ActivationKind::silu>},
          {"tanh", activation<ActivationKind::tanh>},
          {"sigmoid", activation<ActivationKind::sigmoid>}};
}

}  // namespace tutti
