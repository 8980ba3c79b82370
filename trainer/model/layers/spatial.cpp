#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/pooling.h"
#include "trainer/document/yaml.h"
#include "trainer/model/layers/kinds.h"

namespace tutti {
namespace {

using ops::PoolKind;

Shape per_axis(const Setting& setting, std::int64_t least) {
  constexpr std::size_t kAxes = 2;
  Shape values = setting.integers(least);
  if (values.size() == 1) values.resize(kAxes, std::int64_t{values[0]});
  if (values.size() != kAxes) setting.complain("must be one number, or [height, width]");
  return values;
}

BuildLayer conv2d(const Setting& options) {
  options.allow({"channels", "kernel", "stride", "padding", "dilation", "groups", "bias", "name"});
  const std::int64_t channels = options.at("channels").integer(1);
  const ops::Window window{per_axis(options.at("kernel"), 1), per_axis(options.get("stride", "1"), 1),
                           per_axis(options.get("padding", "0"), 0), per_axis(options.get("dilation", "1"), 1)};
  const std::int64_t groups = options.get("groups", "1").integer(1);
  const bool has_bias = options.get("bias", "true").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType type = ops::convolution_weight_type(model.graph().type(x), channels, window, groups);
    const auto [weight, bias] = weight_and_bias(model, type, has_bias);
    return ops::convolution(model.graph(), x, weight, bias, window, groups);
  };
}

template <PoolKind kKind>
BuildLayer pool2d(const Setting& options) {
  options.allow({"kernel", "stride", "padding", "name"});
  const Setting kernel = options.at("kernel");
  const ops::Window window{per_axis(kernel, 1),
                           per_axis(options.get("stride", to_yaml(kernel.value())), 1),
                           per_axis(options.get("padding", "0"), 0),
                           {1, 1}};
  return [=](ModelBuilder& model, TensorId x) { return ops::pool(model.graph(), x, kKind, window); };
}

template <PoolKind kKind>
BuildLayer global_pool(const Setting& options) {
  options.allow({"name"});
  return [](ModelBuilder& model, TensorId x) { return ops::global_pool(model.graph(), x, kKind); };
}

BuildLayer batch_norm(const Setting& options) {
  options.allow({"eps", "momentum", "name"});
  ops::BatchNorm settings;
  settings.eps = options.get("eps", "1e-5").number(kPositive);
  settings.momentum = options.get("momentum", "0.1").number(kZeroToOne);
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType type{{model.graph().shape(x)[1]}, master_dtype(model.graph().type(x).dtype)};
    const ops::BatchNormState state{model.parameter("weight", type, {1}, {.is_norm = true}),
                                    model.parameter("bias", type, {0}, {.is_bias = true, .is_norm = true}),
                                    model.statistic("running_mean", type, {0}),
                                    model.statistic("running_var", type, {1})};
    ops::BatchNorm op = settings;
    op.training = model.training();
    return ops::batch_norm(model.graph(), x, state, model.control(), op);
  };
}

}  // namespace

LayerKinds spatial_layers() {
  return {{"conv2d", conv2d},
          {"max_pool2d", pool2d<PoolKind::max>},
          {"avg_pool2d", pool2d<PoolKind::average>},
          {"global_max_pool", global_pool<PoolKind::max>},
          {"global_avg_pool", global_pool<PoolKind::average>},
          {"batch_norm", batch_norm}};
}

}  // namespace tutti
