#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

Initial initial_for(const TensorType& weight) {
  return {0, 1 / std::sqrt(static_cast<double>(element_count(axes_from(weight.shape, 1))))};
}

BuildLayer linear(const Setting& options) {
  allow_options(options, {"units", "bias", "tied_to"});
  const std::int64_t units = options.at("units").integer(1);
  const bool has_bias = options.get("bias", "true").boolean();
  const std::optional<Setting> tied = options.find("tied_to");
  return [=, table = tied ? tied->text() : ""](ModelBuilder& model, TensorId x) {
    if (model.graph().shape(x).size() == 2) model.end_mask();  // it mixes all the steps of a flattened sequence
    const TensorType type{{units, model.graph().shape(x).back()}, model.graph().type(x).dtype};
    const auto [weight, bias] =
        table.empty() ? weight_and_bias(model, type, has_bias)
                      : WeightAndBias{model.tied_weight(table, type), bias_for(model, type, units, has_bias)};
    return ops::linear(model.graph(), x, weight, bias);
  };
}

BuildLayer dropout(const Setting& options) {
  allow_options(options, {"rate"});
  return [rate = options.get("rate", "0.5").number(kZeroToOne)](ModelBuilder& model, TensorId x) {
    return model.training() ? ops::dropout(model.graph(), x, model.control(), rate, model.dropout_key()) : x;
  };
}

BuildLayer flatten(const Setting& options) {
  allow_options(options, {});
  return [](ModelBuilder& model, TensorId x) {
    const Shape& shape = model.graph().shape(x);
    return ops::reshape(model.graph(), x, {shape[0], element_count(axes_from(shape, 1))});
  };
}

}  // namespace

TensorId bias_for(ModelBuilder& model, const TensorType& weight, std::int64_t outputs, bool wanted) {
  if (!wanted) return kNoTensor;
  return model.parameter("bias", {{outputs}, weight.dtype}, initial_for(weight), {.is_bias = true});
}

WeightAndBias weight_and_bias(ModelBuilder& model, const TensorType& type, bool bias) {
  return {model.parameter("weight", type, initial_for(type), {}), bias_for(model, type, type.shape[0], bias)};
}

LayerKinds basic_layers() { return {{"linear", linear}, {"dropout", dropout}, {"flatten", flatten}}; }

}  // namespace tutti
