#include <cmath>

#include "runtime/base/error.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/position_embedding.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

BuildLayer attention(const Setting& options) {
  allow_options(options, {"heads", "causal", "bias"});
  const std::int64_t heads = options.at("heads").integer(1);
  const bool causal = options.get("causal", "false").boolean();
  const bool has_bias = options.get("bias", "true").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorId mask = model.step_mask(x);
    const TensorType& input = model.graph().type(x);
    const std::int64_t width = input.shape[2];
    const auto project = [&](const std::string& prefix, TensorId from, std::int64_t units, double radius) {
      const TensorId weight = model.parameter(prefix + "weight", {{units, width}, input.dtype}, {0, radius}, {});
      const TensorId bias =
          has_bias ? model.parameter(prefix + "bias", {{units}, input.dtype}, {}, {.is_bias = true}) : kNoTensor;
      return ops::linear(model.graph(), from, weight, bias);
    };
    const double xavier_radius = std::sqrt(6 / static_cast<double>(width + 3 * width));
    const TensorId qkv = project("in_proj_", x, 3 * width, xavier_radius);
    const TensorId mixed = ops::attention(model.graph(), qkv, mask, heads, causal);
    return project("out_proj.", mixed, width, 1 / std::sqrt(static_cast<double>(width)));
  };
}

BuildLayer layer_norm(const Setting& options) {
  allow_options(options, {"eps", "bias"});
  const double eps = options.get("eps", "1e-5").number(kPositive);
  const bool has_bias = options.get("bias", "true").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType& input = model.graph().type(x);
    if (input.shape.size() < 2) reject("it takes samples of shape [..., features] but gets single values");
    if (model.is_new_run() && input.shape.back() == 1)
      reject("it gets a single feature, which it would normalise to nothing; remove it");
    const TensorType type{{input.shape.back()}, master_dtype(input.dtype)};
    const TensorId weight = model.parameter("weight", type, {.centre = 1}, {.is_norm = true});
    const TensorId bias = has_bias ? model.parameter("bias", type, {}, {.is_bias = true, .is_norm = true}) : kNoTensor;
    return ops::layer_norm(model.graph(), x, weight, bias, eps);
  };
}

BuildLayer position_embedding(const Setting& options) {
  allow_options(options, {"steps"});
  std::optional<std::int64_t> steps;
  if (const auto given = options.find("steps")) steps = given->integer(1);
  return [=](ModelBuilder& model, TensorId x) {
    static_cast<void>(model.step_mask(x));  // for its check of the shape
    const TensorType& input = model.graph().type(x);
    const TensorType table{{steps.value_or(input.shape[1]), input.shape[2]}, master_dtype(input.dtype)};
    return ops::position_embedding(model.graph(), x, model.parameter("weight", table, {.deviation = 0.02}, {}));
  };
}

}  // namespace

LayerKinds transformer_layers() {
  return {{"attention", attention}, {"layer_norm", layer_norm}, {"position_embedding", position_embedding}};
}

}  // namespace tutti
