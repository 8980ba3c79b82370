#include "io/formats/onnx/translation.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/bias.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/group_norm.h"
#include "runtime/ops/pooling.h"
#include "runtime/ops/upsample.h"

namespace tutti {
namespace {

OnnxAttributes attributes_of(const ops::Window& window) {
  return {{"kernel_shape", window.kernel},
          {"strides", window.stride},
          {"pads", concatenate(window.padding, window.padding)}};
}

OnnxAttributes attributes_of(const ops::ConvolutionPass& op) {
  OnnxAttributes attributes = attributes_of(op.window);
  attributes.insert({{"dilations", op.window.dilation}, {"group", op.groups}});
  return attributes;
}

std::string transposed_convolution(Translation& onnx, const ops::ConvolutionPass& op, const Node& node) {
  const Shape& x = onnx.graph().shape(node.inputs[0]);
  Shape output_padding = axes_from(onnx.graph().shape(node.outputs[0]), 2);
  for (std::size_t axis = 0; axis < output_padding.size(); ++axis) {
    const ops::Window& window = op.window;
    output_padding[axis] -= (x[axis + 2] - 1) * window.stride[axis] +
                            window.dilation[axis] * (window.kernel[axis] - 1) + 1 - 2 * window.padding[axis];
  }
  OnnxAttributes attributes = attributes_of(op);
  attributes["output_padding"] = output_padding;
  return onnx.add("ConvTranspose", {onnx.value(node.inputs[0]), onnx.value(node.inputs[1])}, attributes);
}

std::string pool(Translation& onnx, const ops::Pool& op, TensorId x) {
  const std::string name = op.kind == ops::PoolKind::max ? "MaxPool" : "AveragePool";
  if (op.window.kernel == axes_from(onnx.graph().shape(x), 2) && op.window.padding == Shape(op.window.kernel.size())) {
    return onnx.add("Global" + name, {onnx.value(x)});
  }
  OnnxAttributes attributes = attributes_of(op.window);
  if (op.kind == ops::PoolKind::average) attributes["count_include_pad"] = 1;
  return onnx.add(name, {onnx.value(x)}, attributes);
}

std::string group_norm(Translation& onnx, const ops::GroupNorm& op, const std::vector<TensorId>& in) {
  std::string y = onnx.group_norm(onnx.value(in[0]), op.groups, op.eps);
  y = onnx.add("Mul", {y, onnx.along_channels(in[1], in[0])});
  return onnx.add("Add", {y, onnx.along_channels(in[2], in[0])});
}

std::string upsample(Translation& onnx, const ops::Upsample& op, const Node& node) {
  const Shape& x = onnx.graph().shape(node.inputs[0]);
  std::vector<float> scales;
  for (const std::int64_t length : onnx.graph().shape(node.outputs[0])) {
    const std::int64_t scale = length / x[scales.size()];
    scales.push_back(static_cast<float>(scale));
  }
  const OnnxAttributes nearest{
      {"mode", "nearest"}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  const OnnxAttributes linear{{"mode", "linear"}, {"coordinate_transformation_mode", "half_pixel"}};
  return onnx.add("Resize", {onnx.value(node.inputs[0]), "", onnx.floats({std::ssize(x)}, scales)},
                  op.mode == ops::Interpolation::nearest ? nearest : linear);
}

}  // namespace

std::optional<std::string> translate_spatial(Translation& onnx, const Node& node) {
  const std::vector<TensorId>& in = node.inputs;
  if (const auto* op = node.as<ops::Convolution>()) {
    return onnx.add("Conv", {onnx.value(in[0]), onnx.value(in[1]), onnx.value(in[2])}, attributes_of(*op));
  }
  if (const auto* op = node.as<ops::ConvolutionInputGradient>()) return transposed_convolution(onnx, *op, node);
  if (node.as<ops::Bias>() != nullptr) return onnx.add("Add", {onnx.value(in[0]), onnx.along_channels(in[1], in[0])});
  if (const auto* op = node.as<ops::Pool>()) return pool(onnx, *op, in[0]);
  if (const auto* op = node.as<ops::BatchNorm>()) {
    using Op = ops::BatchNorm;
    return onnx.add("BatchNormalization",
                    {onnx.value(in[Op::kX]), onnx.value(in[Op::kWeight]), onnx.value(in[Op::kBias]),
                     onnx.value(in[Op::kRunningMean]), onnx.value(in[Op::kRunningVar])},
                    {{"epsilon", static_cast<float>(op->eps)}});
  }
  if (const auto* op = node.as<ops::GroupNorm>()) return group_norm(onnx, *op, in);
  if (const auto* op = node.as<ops::Upsample>()) return upsample(onnx, *op, node);
  return std::nullopt;
}

}  // namespace tutti
