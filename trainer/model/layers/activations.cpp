#include "runtime/ops/elementwise.h"
#include "runtime/ops/ramp.h"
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

BuildLayer ramp(double below, double above) {
  return [=](ModelBuilder& model, TensorId x) { return model.graph().apply(make_op<ops::Ramp>(below, above), {x}); };
}

BuildLayer leaky_relu(const Setting& options) {
  allow_options(options, {"negative_slope"});
  return ramp(options.get("negative_slope", "0.01").number(kNotNegative), 1);
}

BuildLayer scale(const Setting& options) {
  allow_options(options, {"factor"});
  const double factor = options.at("factor").number(kPositive);
  return ramp(factor, factor);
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
  kinds.insert(kinds.end(), {{"leaky_relu", leaky_relu}, {"scale", scale}});
  return kinds;
}

}  // namespace tutti
