#include "runtime/base/error.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/group_norm.h"
#include "trainer/model/layers/spatial.h"

namespace tutti {
namespace {

TensorType per_channel(const TensorType& x) { return {{x.shape[1]}, master_dtype(x.dtype)}; }

WeightAndBias scale_and_shift(ModelBuilder& model, const TensorType& type) {
  return {model.parameter("weight", type, {1}, {.is_norm = true}),
          model.parameter("bias", type, {0}, {.is_bias = true, .is_norm = true})};
}

BuildLayer batch_norm(const Setting& options) {
  allow_options(options, {"eps", "momentum", "sync"});
  ops::BatchNorm settings;
  settings.eps = options.get("eps", "1e-5").number(kPositive);
  settings.momentum = options.get("momentum", "0.1").number(kZeroToOne);
  settings.sync = options.get("sync", "false").boolean();
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType type = per_channel(model.graph().type(x));
    const auto [weight, bias] = scale_and_shift(model, type);
    const ops::BatchNormState state{weight, bias, model.statistic("running_mean", type, {0}),
                                    model.statistic("running_var", type, {1})};
    ops::BatchNorm op = settings;
    op.training = model.training() && !model.frozen();
    // A single value is its own mean, and would leave nothing but the bias.
    const std::int64_t values = element_count(axes_from(model.graph().shape(x), 2));
    if (model.is_new_run() && op.training && values == 1 && model.batch().size == 1) {
      reject(
          "a batch of one sample gives it a single value for each channel, which it would normalise to nothing; raise "
          "data.batch_size, or use layer_norm");
    }
    op.sync = (settings.sync || (values == 1 && model.batch().smallest_local <= 1)) && model.batch().ranks > 1;
    return ops::batch_norm(model.graph(), x, state, model.control(), op);
  };
}

BuildLayer group_norm(const Setting& options) {
  allow_options(options, {"groups", "eps"});
  const ops::GroupNorm op{options.at("groups").integer(1), options.get("eps", "1e-5").number(kPositive)};
  return [=](ModelBuilder& model, TensorId x) {
    if (model.is_new_run() && element_count(axes_from(model.graph().shape(x), 1)) == op.groups) {
      reject("each of its groups holds a single value, which it would normalise to nothing; use fewer groups");
    }
    const auto [weight, bias] = scale_and_shift(model, per_channel(model.graph().type(x)));
    return ops::group_norm(model.graph(), x, weight, bias, op);
  };
}

}  // namespace

LayerKinds channel_norm_layers() { return {{"batch_norm", batch_norm}, {"group_norm", group_norm}}; }

}  // namespace tutti
