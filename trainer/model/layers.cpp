#include <cmath>

#include "io/weights/safetensors.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/pooling.h"
#include "trainer/document/yaml.h"
#include "trainer/model/model_builder.h"

// Each kind of layer is a function that reads its options and gives the function that builds it.
namespace tutti {
namespace {

using math::ActivationKind;
using ops::PoolKind;

struct WeightAndBias {
  TensorId weight;
  TensorId bias;
};

// PyTorch's default for linear and convolution layers.
WeightAndBias weight_and_bias(ModelBuilder& model, const TensorType& type, bool bias) {
  const Initial initial{0, 1 / std::sqrt(static_cast<double>(element_count(axes_from(type.shape, 1))))};
  return {model.parameter("weight", type, initial, {}),
          bias ? model.parameter("bias", {{type.shape[0]}, type.dtype}, initial, {.is_bias = true}) : kNoTensor};
}

Shape per_axis(const Setting& setting, std::int64_t least) {
  constexpr std::size_t kAxes = 2;
  Shape values = setting.integers(least);
  if (values.size() == 1) values.resize(kAxes, std::int64_t{values[0]});
  if (values.size() != kAxes) setting.complain("must be one number, or [height, width]");
  return values;
}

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

template <ActivationKind kKind>
BuildLayer activation(const Setting& options) {
  options.allow({"name"});
  return [](ModelBuilder& model, TensorId x) { return ops::activation(model.graph(), x, kKind); };
}

BuildLayer chain(const Setting& list) {
  return [layers = read_layers(list)](ModelBuilder& model, TensorId x) { return model.apply(layers, x); };
}

BuildLayer sequential(const Setting& options) {
  options.allow({"layers", "name"});
  return chain(options.at("layers"));
}

BuildLayer repeat(const Setting& options) {
  options.allow({"times", "layers", "name"});
  const std::int64_t times = options.at("times").integer(1, kMostLayers);
  return [times, where = options.value().where, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    for (std::int64_t i = 0; i < times; ++i) x = model.apply({std::to_string(i), "sequential", where, body}, x);
    return x;
  };
}

BuildLayer residual(const Setting& options) {
  options.allow({"layers", "shortcut", "name"});
  std::vector<Layer> shortcut;
  if (const auto list = options.find("shortcut"); list && !list->items().empty()) {
    shortcut.push_back({"shortcut", "sequential", list->value().where, chain(*list)});
  }
  return [shortcut, body = chain(options.at("layers"))](ModelBuilder& model, TensorId x) {
    const TensorId y = body(model, x);
    return ops::add(model.graph(), y, model.apply(shortcut, x));
  };
}

using ReadLayer = BuildLayer (*)(const Setting& options);

const std::vector<std::pair<std::string, ReadLayer>>& layer_kinds() {
  static const std::vector<std::pair<std::string, ReadLayer>> kinds{
      {"linear", linear},
      {"conv2d", conv2d},
      {"max_pool2d", pool2d<PoolKind::max>},
      {"avg_pool2d", pool2d<PoolKind::average>},
      {"global_max_pool", global_pool<PoolKind::max>},
      {"global_avg_pool", global_pool<PoolKind::average>},
      {"batch_norm", batch_norm},
      {"dropout", dropout},
      {"flatten", flatten},
      {"relu", activation<ActivationKind::relu>},
      {"gelu", activation<ActivationKind::gelu>},
      {"silu", activation<ActivationKind::silu>},
      {"tanh", activation<ActivationKind::tanh>},
      {"sigmoid", activation<ActivationKind::sigmoid>},
      {"sequential", sequential},
      {"repeat", repeat},
      {"residual", residual},
  };
  return kinds;
}

Layer read_layer(const Setting& item, std::size_t index) {
  Value& value = item.value();
  value.expand_scalar();
  if (value.kind != Value::Kind::map || value.children.size() != 1) {
    item.complain("must be one layer, as 'relu' or 'linear: {units: 10}'; check the indentation of its options");
  }
  const std::string kind = value.children.front().key;
  Value kind_value = Value::empty(Value::Kind::scalar, value.where);
  kind_value.text = kind;
  const ReadLayer read = Setting(kind_value, "a layer's kind").choice(layer_kinds());

  const Setting options = item.at(kind);
  Layer layer{std::to_string(index), kind, value.where, read(options)};
  if (const auto name = options.find("name")) {
    layer.name = name->text();
    if (!io::is_valid_tensor_name(layer.name)) name->complain("is not UTF-8; save the run file in that encoding");
  }
  if (options.value().children.empty()) value = kind_value;  // back to the short form
  return layer;
}

}  // namespace

std::vector<Layer> read_layers(const Setting& list) {
  std::vector<Layer> layers;
  for (const Setting& item : list.items()) layers.push_back(read_layer(item, layers.size()));
  if (layers.empty()) list.complain("is empty; give at least one layer");
  return layers;
}

}  // namespace tutti
