#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

BuildLayer linear(const Setting& options) {
  options.allow({"units", "bias", "name"});
  const std::int64_t units = options.at("units").integer(1);
  const bool has_bias = options.get("bias", "true").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType& input = model.graph().type(x);
    const auto [weight, bias] = weight_and_bias(model, {{units, input.shape.back()}, input.dtype}, has_bias);
    return ops::linear(model.graph(), x, weight, bias);
  };
}

BuildLayer dropout(const Setting& options) {
  options.allow({"rate", "name"});
  return [rate = options.get("rate", "0.5").number(kZeroToOne)](ModelBuilder& model, TensorId x) {
    return model.training() ? ops::dropout(model.graph(), x, model.control(), rate, model.dropout_key()) : x;
  };
}

BuildLayer flatten(const Setting& options) {
  options.allow({"name"});
  return [](ModelBuilder& model, TensorId x) {
    const Shape& shape = model.graph().shape(x);
    return ops::reshape(model.graph(), x, {shape[0], element_count(axes_from(shape, 1))});
  };
}

}  // namespace

WeightAndBias weight_and_bias(ModelBuilder& model, const TensorType& type, bool bias) {
  const Initial initial{0, 1 / std::sqrt(static_cast<double>(element_count(axes_from(type.shape, 1))))};
  return {model.parameter("weight", type, initial, {}),
          bias ? model.parameter("bias", {{type.shape[0]}, type.dtype}, initial, {.is_bias = true}) : kNoTensor};
}

LayerKinds basic_layers() { return {{"linear", linear}, {"dropout", dropout}, {"flatten", flatten}}; }

}  // namespace tutti
