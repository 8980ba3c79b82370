#include <algorithm>
#include <numeric>

#include "io/formats/onnx/translation.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/ramp.h"
#include "runtime/ops/rearrange.h"

namespace tutti {
namespace {

std::string transposed_weight(Translation& onnx, TensorId weight) {
  if (onnx.is_defined(weight)) return onnx.transpose(onnx.value(weight), {1, 0});  // a tied table is stored once
  const std::int64_t rows = onnx.graph().shape(weight)[0];
  const std::int64_t columns = onnx.graph().shape(weight)[1];
  const std::vector<float> values = onnx.take_weight(weight);
  std::vector<float> transposed(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) transposed[i % columns * rows + i / columns] = values[i];
  return onnx.weight_as(weight, {columns, rows}, std::move(transposed));
}

std::string linear(Translation& onnx, const std::vector<TensorId>& in) {
  if (onnx.graph().shape(in[0]).size() == 2) {
    return onnx.add("Gemm", {onnx.value(in[0]), onnx.value(in[1]), onnx.value(in[2])}, {{"transB", 1}});
  }
  const std::string product = onnx.add("MatMul", {onnx.value(in[0]), transposed_weight(onnx, in[1])});
  return in[2] == kNoTensor ? product : onnx.add("Add", {product, onnx.value(in[2])});
}

// A tensor's axes, and their lengths, from the outermost in memory to the innermost.
struct MemoryOrder {
  Shape axes, lengths;

  explicit MemoryOrder(const TensorType& type) : axes(type.shape.size()) {
    std::iota(axes.begin(), axes.end(), 0);
    if (type.layout == Layout::channels_last && axes.size() > 2) {
      std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
    }
    for (const std::int64_t axis : axes) lengths.push_back(type.shape[axis]);
  }
};

// Whether the layout puts the values in another order than the shape does.
bool is_reordered(const TensorType& type) {
  return type.layout == Layout::channels_last && type.shape.size() > 2 && type.shape[1] > 1 &&
         element_count(axes_from(type.shape, 2)) > 1;
}

// The same memory under another type. The batch is always the outermost part of the first axis.
std::string view(Translation& onnx, std::string x, const TensorType& from, const TensorType& to) {
  const auto reshape = [&](const std::string& value, const Shape& before, Shape after) {
    if (before == after) return value;
    after[0] = before[0] == after[0] ? 0 : -1;
    return onnx.reshape(value, after);
  };
  const bool keeps_channels =
      is_reordered(from) && is_reordered(to) && from.shape[0] == to.shape[0] && from.shape[1] == to.shape[1];
  if (keeps_channels) return reshape(x, from.shape, to.shape);
  const MemoryOrder source(from);
  const MemoryOrder target(to);
  if (is_reordered(from)) x = onnx.transpose(x, source.axes);
  x = reshape(x, is_reordered(from) ? source.lengths : from.shape, is_reordered(to) ? target.lengths : to.shape);
  if (!is_reordered(to)) return x;
  Shape back(target.axes.size());
  for (std::int64_t i = 0; i < std::ssize(back); ++i) back[target.axes[i]] = i;
  return onnx.transpose(x, back);
}

}  // namespace

std::optional<std::string> translate_general(Translation& onnx, const Node& node) {
  const std::vector<TensorId>& in = node.inputs;
  const auto all_inputs = [&] {
    std::vector<std::string> values(in.size());
    std::ranges::transform(in, values.begin(), [&](TensorId id) { return onnx.value(id); });
    return values;
  };
  if (const auto* op = node.as<ops::Activation>()) return onnx.activation(op->kind, onnx.value(in[0]));
  if (const auto* op = node.as<ops::Ramp>()) {
    std::string y = onnx.value(in[0]);
    if (op->below != op->above) y = onnx.add("LeakyRelu", {y}, {{"alpha", static_cast<float>(op->below / op->above)}});
    return op->above == 1 && op->below != 1 ? y : onnx.add("Mul", {y, onnx.scalar(op->above)});
  }
  if (node.as<ops::Linear>() != nullptr) return linear(onnx, in);
  if (node.as<ops::Sum>() != nullptr) return onnx.add(in.size() == 2 ? "Add" : "Sum", all_inputs());
  if (node.as<ops::Multiply>() != nullptr) return onnx.add("Mul", all_inputs());
  if (node.as<ops::Embedding>() != nullptr) return onnx.add("Gather", {onnx.value(in[1]), onnx.value(in[0])});
  if (const auto* op = node.as<ops::LayerNorm>()) {
    return onnx.add("LayerNormalization", all_inputs(), {{"epsilon", static_cast<float>(op->eps)}});
  }
  if (const auto* op = node.as<ops::Concat>()) {
    return onnx.add("Concat", all_inputs(), {{"axis", static_cast<std::int64_t>(op->axis)}});
  }
  if (node.as<ops::Relayout>() != nullptr) return onnx.value(in[0]);
  if (node.as<ops::View>() == nullptr) return std::nullopt;
  return view(onnx, onnx.value(in[0]), onnx.graph().type(in[0]), onnx.graph().type(node.outputs[0]));
}

}  // namespace tutti
