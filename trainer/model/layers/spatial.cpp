#include "trainer/model/layers/spatial.h"

#include "io/formats/yaml/yaml.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/pooling.h"

namespace tutti {
namespace {

using ops::PoolKind;

Shape per_axis(const Setting& setting, std::size_t axes, std::int64_t least) {
  Shape values = setting.integers(least);
  if (values.size() == 1) values.resize(axes, std::int64_t{values[0]});
  if (values.size() != axes)
    setting.complain(std::string("must be one number, or [") + ops::spatial_axis_names(axes) + "]");
  return values;
}

struct ConvolutionOptions {
  std::int64_t channels;
  ops::Window window;
  std::int64_t groups;
  bool has_bias;

  ConvolutionOptions(const Setting& options, std::size_t axes)
      : channels(options.at("channels").integer(1)),
        window{per_axis(options.at("kernel"), axes, 1), per_axis(options.get("stride", "1"), axes, 1),
               per_axis(options.get("padding", "0"), axes, 0), per_axis(options.get("dilation", "1"), axes, 1)},
        groups(options.get("groups", "1").integer(1)),
        has_bias(options.get("bias", "true").boolean()) {}
};

template <std::size_t kAxes>
BuildLayer convolution(const Setting& options) {
  allow_options(options, {"channels", "kernel", "stride", "padding", "dilation", "groups", "bias"});
  return [conv = ConvolutionOptions(options, kAxes)](ModelBuilder& model, TensorId x) {
    const TensorType type =
        ops::convolution_weight_type(model.graph().type(x), conv.channels, conv.window, conv.groups);
    const auto [weight, bias] = weight_and_bias(model, type, conv.has_bias);
    return ops::convolution(model.graph(), x, weight, bias, conv.window, conv.groups);
  };
}

template <std::size_t kAxes>
BuildLayer transposed_convolution(const Setting& options) {
  allow_options(options, {"channels", "kernel", "stride", "padding", "output_padding", "dilation", "groups", "bias"});
  const ConvolutionOptions conv(options, kAxes);
  const Shape output_padding = per_axis(options.get("output_padding", "0"), kAxes, 0);
  return [=](ModelBuilder& model, TensorId x) {
    const TensorType type =
        ops::transposed_convolution_weight_type(model.graph().type(x), conv.channels, conv.window, conv.groups);
    const TensorId weight = weight_and_bias(model, type, false).weight;
    // As in PyTorch, the fan-in is that of the weight's later axes, though here they count output channels.
    const TensorId bias = bias_for(model, type, conv.channels, conv.has_bias);
    return ops::transposed_convolution(model.graph(), x, weight, bias, conv.window, output_padding, conv.groups);
  };
}

template <PoolKind kKind, std::size_t kAxes>
BuildLayer pool(const Setting& options) {
  allow_options(options, {"kernel", "stride", "padding"});
  const Setting kernel = options.at("kernel");
  const ops::Window window{per_axis(kernel, kAxes, 1),
                           per_axis(options.get("stride", to_yaml(kernel.value())), kAxes, 1),
                           per_axis(options.get("padding", "0"), kAxes, 0), Shape(kAxes, 1)};
  return [=](ModelBuilder& model, TensorId x) { return ops::pool(model.graph(), x, kKind, window); };
}

template <PoolKind kKind>
BuildLayer global_pool(const Setting& options) {
  allow_options(options, {});
  return [](ModelBuilder& model, TensorId x) {
    model.end_mask();
    return ops::global_pool(model.graph(), x, kKind);
  };
}

}  // namespace

LayerKinds spatial_layers() {
  LayerKinds kinds{{"conv1d", convolution<1>},
                   {"conv2d", convolution<2>},
                   {"conv3d", convolution<3>},
                   {"conv_transpose1d", transposed_convolution<1>},
                   {"conv_transpose2d", transposed_convolution<2>},
                   {"conv_transpose3d", transposed_convolution<3>},
                   {"max_pool1d", pool<PoolKind::max, 1>},
                   {"max_pool2d", pool<PoolKind::max, 2>},
                   {"max_pool3d", pool<PoolKind::max, 3>},
                   {"avg_pool1d", pool<PoolKind::average, 1>},
                   {"avg_pool2d", pool<PoolKind::average, 2>},
                   {"avg_pool3d", pool<PoolKind::average, 3>},
                   {"global_max_pool", global_pool<PoolKind::max>},
                   {"global_avg_pool", global_pool<PoolKind::average>}};
  for (const LayerKinds& part : {channel_norm_layers(), shape_layers()})
    kinds.insert(kinds.end(), part.begin(), part.end());
  return kinds;
}

}  // namespace tutti
