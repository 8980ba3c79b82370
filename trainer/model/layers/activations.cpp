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

}  // namespace

LayerKinds activation_layers() {
  return {{"relu", activation<ActivationKind::relu>},
          {"gelu", activation<ActivationKind::gelu>},
          {"silu", activation<ActivationKind::silu>},
          {"tanh", activation<ActivationKind::tanh>},
          {"sigmoid", activation<ActivationKind::sigmoid>}};
}

}  // namespace tutti
