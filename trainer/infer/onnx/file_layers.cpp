// The coarse ops of a model file.

#include <numeric>

#include "runtime/base/error.h"
#include "trainer/infer/onnx/file_translation.h"

namespace tutti {
namespace {

OnnxAttributes window_attributes(const io::FileNode& node) {
  const Shape padding = node.integers("padding", 0);
  return {{"strides", node.integers("stride", 1)},
          {"pads", concatenate(padding, padding)},
          {"dilations", node.integers("dilation", 1)}};
}

}  // namespace

std::vector<std::string> FileTranslation::floats(const Call& call) {
  std::vector<std::string> names(call.in.size());
  std::ranges::transform(call.in, names.begin(), [&](const Value& x) { return as(x, OnnxType::f32); });
  return names;
}

std::string FileTranslation::transform(const Call& call) {
  const std::vector<std::string> in = floats(call);
  Shape swapped(call.shape.size());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[call.axis()], swapped.back());
  return onnx_.transpose(onnx_.add("MatMul", {onnx_.transpose(in[0], swapped), in[1]}), swapped);
}

std::string FileTranslation::convolution(const Call& call) {
  OnnxAttributes attributes = window_attributes(call.node);
  attributes["group"] = call.node.integer("groups", 1);
  if (!call.node.flag("transposed")) return onnx_.add("Conv", floats(call), attributes);
  attributes["output_padding"] = call.node.integers("output_padding", 0);
  return onnx_.add("ConvTranspose", floats(call), attributes);
}

std::string FileTranslation::pool(const Call& call) {
  OnnxAttributes attributes = window_attributes(call.node);
  attributes["kernel_shape"] = call.node.integers("kernel", 1);
  if (call.node.op == "max_pool") return onnx_.add("MaxPool", floats(call), attributes);
  if (std::ranges::max(call.node.integers("dilation", 1)) > 1) reject("this opset's average has no dilation");
  attributes.erase("dilations");
  attributes["count_include_pad"] = 1;
  return onnx_.add("AveragePool", floats(call), attributes);
}

std::string FileTranslation::norm(const Call& call) {
  const std::vector<std::string> in = floats(call);
  const double eps = call.node.real("eps");
  if (call.node.op == "layer_norm") return onnx_.add("LayerNormalization", in, {{"epsilon", static_cast<float>(eps)}});
  const Shape channels = concatenate({-1}, Shape(call.shape.size() - 2, 1));
  const std::string y = onnx_.group_norm(in[0], call.node.integer("groups", 1), eps);
  return onnx_.add("Add", {onnx_.add("Mul", {y, onnx_.reshape(in[1], channels)}), onnx_.reshape(in[2], channels)});
}

std::string FileTranslation::softmax(const std::string& x, std::int64_t axis, bool is_safe) {
  std::string y = onnx_.add("Softmax", {x}, {{"axis", axis}});
  if (!is_safe) return y;
  const std::string largest = onnx_.add("ReduceMax", {x}, {{"axes", Shape{axis}}});
  return onnx_.add("Where", {onnx_.add("Equal", {largest, onnx_.scalar(-kInfinity)}), onnx_.scalar(0), y});
}

std::string FileTranslation::attention(const Call& call) {
  const std::vector<std::string> in = floats(call);
  const BatchNumbers& q = call.in[0].shape;
  const BatchNumbers& k = call.in[1].shape;
  // The heads that share their keys go into one product.
  const auto product = [&](const std::string& a, const io::BatchFormula& inner, const std::string& b,
                           const io::BatchFormula& columns) {
    if (q[1] == k[1]) return onnx_.add("MatMul", {a, b});
    const std::string y = onnx_.add("MatMul", {shapes_.reshape(a, {q[0], k[1], {-1}, inner}), b});
    return shapes_.reshape(y, {q[0], q[1], q[2], columns});
  };
  std::string scores = product(in[0], q[3], onnx_.transpose(in[1], {0, 1, 3, 2}), k[2]);
  scores = onnx_.add("Mul", {scores, onnx_.scalar(call.node.real("scale"))});
  if (in.size() > 3) scores = onnx_.add("Add", {scores, in[3]});
  if (call.node.flag("causal")) {
    const std::string is_ahead = onnx_.add("Greater", {shapes_.iota({{q[2], k[2]}, {{-1}, {1}}, {}}), onnx_.index(0)});
    scores = onnx_.add("Where", {is_ahead, onnx_.scalar(-kInfinity), scores});
  }
  return product(softmax(scores, 3, in.size() > 3), k[2], in[2], call.shape[3]);
}

// ONNX's W, R and B hold all directions, and have the gates in another order.
std::string FileTranslation::recurrent(const Call& call) {
  const std::vector<std::string> in = floats(call);
  const bool is_lstm = call.node.text("cell") == "lstm";
  const Shape gates = is_lstm ? Shape{0, 3, 1, 2} : Shape{1, 0, 2};
  const std::int64_t directions = std::ssize(in) / 4;
  const std::int64_t units = call.node.shape(2)[2] / directions;
  const auto joined = [&](std::initializer_list<std::size_t> places, const Shape& shape) {
    std::vector<std::string> parts;
    for (std::size_t first = 1; first < in.size(); first += 4) {
      for (const std::size_t place : places) {
        parts.push_back(
            onnx_.add("Gather", {onnx_.reshape(in[first + place], {std::ssize(gates), -1}), onnx_.list(gates)}));
      }
    }
    return onnx_.reshape(onnx_.add("Concat", parts, {{"axis", 0}}), shape);
  };
  const Shape matrices{directions, std::ssize(gates) * units, -1};
  OnnxAttributes attributes{{"hidden_size", units}, {"direction", directions == 2 ? "bidirectional" : "forward"}};
  if (!is_lstm) attributes["linear_before_reset"] = 1;
  const std::string y = onnx_.add(is_lstm ? "LSTM" : "GRU",
                                  {onnx_.transpose(in[0], {1, 0, 2}), joined({0}, matrices), joined({1}, matrices),
                                   joined({2, 3}, {directions, -1})},
                                  attributes);
  return shapes_.reshape(onnx_.transpose(y, {2, 0, 1, 3}), call.shape);
}

}  // namespace tutti
