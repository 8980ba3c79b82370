#include "runtime/ops/recurrent.h"

#include <cmath>

#include "runtime/ops/last_step.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

template <math::CellKind kCell>
BuildLayer recurrent(const Setting& options) {
  allow_options(options, {"units", "bidirectional", "bias"});
  const std::int64_t units = options.at("units").integer(1, kLargestCount / math::gate_count(kCell));
  const bool bidirectional = options.get("bidirectional", "false").boolean();
  const bool has_bias = options.get("bias", "true").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorId mask = model.step_mask(x);
    const TensorType& input = model.graph().type(x);
    const std::int64_t rows = math::gate_count(kCell) * units;
    const Initial initial{0, 1 / std::sqrt(static_cast<double>(units))};
    const auto direction = [&](const std::string& suffix) {
      const auto weight = [&](const char* name, std::int64_t columns) {
        return model.parameter(name + suffix, {{rows, columns}, input.dtype}, initial, {});
      };
      const auto bias = [&](const char* name) {
        return has_bias ? model.parameter(name + suffix, {{rows}, input.dtype}, initial, {.is_bias = true}) : kNoTensor;
      };
      return ops::RecurrentWeights{weight("weight_ih", input.shape[2]), weight("weight_hh", units), bias("bias_ih"),
                                   bias("bias_hh")};
    };
    std::vector directions{direction("_l0")};
    if (bidirectional) directions.push_back(direction("_l0_reverse"));
    return ops::recurrent(model.graph(), x, mask, kCell, directions, model.training());
  };
}

BuildLayer last_step(const Setting& options) {
  allow_options(options, {"bidirectional"});
  return [bidirectional = options.get("bidirectional", "false").boolean()](ModelBuilder& model, TensorId x) {
    const TensorId mask = model.step_mask(x);
    model.end_mask();
    return ops::last_step(model.graph(), x, mask, bidirectional);
  };
}

}  // namespace

LayerKinds recurrent_layers() {
  return {{"lstm", recurrent<math::CellKind::lstm>}, {"gru", recurrent<math::CellKind::gru>}, {"last_step", last_step}};
}

}  // namespace tutti
