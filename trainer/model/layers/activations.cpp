#include "runtime/ops/elementwise.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

using math::ActivationKind;

template <ActivationKind kKind>
BuildLayer activation(const Setting& options) {
  allow_options(options, {});
  return [](ModelBuilder& model, TensorId x) { return ops::activation(model.graph(), x, kKind); };
}

BuildLayer gelu(const Setting& options) {
  allow_options(options, {"approximate"});
  const auto kind = options.get("approximate", "none")
                        .choice<ActivationKind>({{"none", ActivationKind::gelu}, {"tanh", ActivationKind::tanh_gelu}});
  return [=](ModelBuilder& model, TensorId x) { return ops::activation(model.graph(), x, kind); };
}

template <std::size_t... kKinds>
LayerKinds plain_layers(std::index_sequence<kKinds...>) {
  return {{math::kActivationNames[kKinds], activation<static_cast<ActivationKind>(kKinds)>}...};
}

}  // namespace

LayerKinds activation_layers() {
  LayerKinds kinds = plain_layers(std::make_index_sequence<math::kActivationNames.size()>());
  kinds[static_cast<std::size_t>(ActivationKind::gelu)].second = gelu;
  kinds.erase(kinds.begin() + static_cast<std::ptrdiff_t>(ActivationKind::tanh_gelu));
  return kinds;
}

}  // namespace tutti
