#include <algorithm>
#include <limits>

#include "io/formats/onnx/translation.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/last_step.h"
#include "runtime/ops/position_embedding.h"
#include "runtime/ops/recurrent.h"
#include "runtime/ops/sequence.h"

// A mask is [N, T] of bool here, and true at the real steps.
namespace tutti {
namespace {

using ops::Recurrence;

std::string with_last_axis(Translation& onnx, const std::string& x) {
  return onnx.add("Unsqueeze", {x, onnx.list({-1})});
}

std::string zero_padding(Translation& onnx, const std::string& x, const std::string& mask) {
  return onnx.add("Where", {with_last_axis(onnx, mask), x, onnx.scalar(0)});
}

// [N, 1] in floats.
std::string real_steps(Translation& onnx, const std::string& mask) {
  return onnx.add("ReduceSum", {onnx.cast(mask, OnnxType::f32), onnx.list({1})});
}

std::string step_numbers(Translation& onnx, std::int64_t steps) {
  return onnx.add("Range", {onnx.index(0), onnx.index(steps), onnx.index(1)});
}

// Each sample's steps at its own indices [N, ..., 1].
std::string pick_steps(Translation& onnx, const std::string& x, const std::string& indices) {
  return onnx.add("GatherND", {x, indices}, {{"batch_dims", 1}});
}

std::string find_padding(Translation& onnx, double padding, TensorId x) {
  const bool holds_ids = onnx.graph().type(x).dtype == DType::i32;
  const std::string mark = holds_ids ? onnx.index(static_cast<std::int64_t>(padding)) : onnx.scalar(padding);
  std::string differs = onnx.add("Not", {onnx.add("Equal", {onnx.value(x), mark})});
  if (onnx.graph().shape(x).size() == 2) return differs;
  return onnx.cast(onnx.add("ReduceMax", {onnx.cast(differs, OnnxType::f32)}, {{"axes", Shape{2}}, {"keepdims", 0}}),
                   OnnxType::boolean);
}

std::string mean_over_time(Translation& onnx, const std::string& x, const std::string& mask) {
  if (mask.empty()) return onnx.add("ReduceMean", {x}, {{"axes", Shape{1}}, {"keepdims", 0}});
  const std::string sum = onnx.add("ReduceSum", {zero_padding(onnx, x, mask), onnx.list({1})}, {{"keepdims", 0}});
  return onnx.add("Div", {sum, onnx.add("Max", {real_steps(onnx, mask), onnx.scalar(1)})});
}

std::string last_step(Translation& onnx, bool bidirectional, const std::vector<TensorId>& in) {
  const Shape& shape = onnx.graph().shape(in[0]);
  const std::string mask = onnx.value(in[1]);
  const std::string x = mask.empty() ? onnx.value(in[0]) : zero_padding(onnx, onnx.value(in[0]), mask);
  const auto end = [&](bool last) {
    if (mask.empty()) return onnx.add("Gather", {x, onnx.index(last ? shape[1] - 1 : 0)}, {{"axis", 1}});
    return pick_steps(
        onnx, x,
        onnx.add("ArgMax", {onnx.cast(mask, OnnxType::f32)}, {{"axis", 1}, {"select_last_index", last ? 1 : 0}}));
  };
  if (!bidirectional) return end(true);
  const std::int64_t half = shape[2] / 2;
  return onnx.add("Concat", {onnx.slice(end(true), 1, 0, half), onnx.slice(end(false), 1, half, 2 * half)},
                  {{"axis", 1}});
}

std::string position_embedding(Translation& onnx, const std::vector<TensorId>& in) {
  const Shape sample = axes_from(onnx.graph().shape(in[0]), 1);
  std::vector<float> table = onnx.take_weight(in[1]);
  table.resize(element_count(sample));
  return onnx.add("Add", {onnx.value(in[0]), onnx.weight_as(in[1], sample, std::move(table))});
}

std::string attention(Translation& onnx, const ops::Attention& op, const std::vector<TensorId>& in) {
  const ops::AttentionSizes size(op, onnx.graph().shape(in[0]));
  const auto heads_of = [&](std::int64_t part, const Shape& axes) {
    const std::string whole = onnx.slice(onnx.value(in[0]), 2, part * size.width, (part + 1) * size.width);
    return onnx.transpose(onnx.reshape(whole, {0, size.steps, size.heads, size.head_width}), axes);
  };
  const std::string mask = onnx.value(in[1]);
  std::string allowed = mask.empty() ? "" : onnx.reshape(mask, {0, 1, 1, size.steps});
  if (op.causal) {
    const std::string steps = step_numbers(onnx, size.steps);
    const std::string earlier = onnx.add("LessOrEqual", {steps, with_last_axis(onnx, steps)});
    allowed = mask.empty() ? earlier : onnx.add("And", {allowed, earlier});
  }
  std::string scores = onnx.add("MatMul", {heads_of(0, {0, 2, 1, 3}), heads_of(1, {0, 2, 3, 1})});
  scores = onnx.add("Mul", {scores, onnx.scalar(size.scale)});
  if (!allowed.empty())
    scores = onnx.add("Where", {allowed, scores, onnx.scalar(std::numeric_limits<float>::lowest())});
  std::string weights = onnx.add("Softmax", {scores});
  if (!mask.empty()) weights = onnx.add("Where", {allowed, weights, onnx.scalar(0)});  // a query may have no key
  const std::string mixed = onnx.add("MatMul", {weights, heads_of(2, {0, 2, 1, 3})});
  return onnx.reshape(onnx.transpose(mixed, {0, 2, 1, 3}), {0, size.steps, size.width});
}

// Null for a weight.
const Node* producer(const Graph& graph, TensorId id) {
  const auto found = std::ranges::find_if(graph.nodes(), [&](const Node& node) { return node.outputs[0] == id; });
  return found == graph.nodes().end() ? nullptr : &*found;
}

// Its input, then ONNX's W, R and B, which hold all directions and have the gates in another order.
std::vector<std::string> recurrent_operands(Translation& onnx, const Node& node, const ops::RecurrenceSizes& size) {
  const Shape gates = node.as<Recurrence>()->cell == math::CellKind::lstm ? Shape{0, 3, 1, 2} : Shape{1, 0, 2};
  std::vector<float> input_weights;
  std::vector<float> hidden_weights;
  std::vector<float> biases;
  const auto append = [&](std::vector<float>& all, TensorId weight) {
    if (weight == kNoTensor) return;
    const std::vector<float> values = onnx.take_weight(weight);
    const std::int64_t length = std::ssize(values) / std::ssize(gates);
    for (const std::int64_t gate : gates) std::copy_n(values.begin() + gate * length, length, std::back_inserter(all));
  };
  TensorId x = kNoTensor;
  for (std::int64_t direction = 0; direction < size.directions; ++direction) {
    const auto in = [&](Recurrence::Input operand) {
      return node.inputs[Recurrence::of_direction(operand, direction)];
    };
    const std::vector<TensorId>& linear = producer(onnx.graph(), in(Recurrence::kInput))->inputs;
    const Node* sum = producer(onnx.graph(), linear[2]);
    x = linear[0];
    append(input_weights, linear[1]);
    append(hidden_weights, in(Recurrence::kWeight));
    for (const TensorId bias : sum != nullptr ? sum->inputs : std::vector{linear[2], in(Recurrence::kBias)}) {
      append(biases, bias);
    }
  }
  const std::int64_t rows = std::ssize(gates) * size.units;
  return {onnx.value(x), onnx.floats({size.directions, rows, onnx.graph().shape(x)[2]}, std::move(input_weights)),
          onnx.floats({size.directions, rows, size.units}, std::move(hidden_weights)),
          biases.empty() ? "" : onnx.floats({size.directions, 2 * rows}, biases)};
}

// ONNX knows only padding at a sequence's end, so the real steps move to the front, and their results back again.
std::string recurrence(Translation& onnx, const Recurrence& op, const Node& node) {
  const ops::RecurrenceSizes size(onnx.graph().type(node.outputs[0]),
                                  onnx.graph().type(node.inputs[Recurrence::kWeight]));
  std::vector<std::string> operands = recurrent_operands(onnx, node, size);
  const std::string mask = onnx.value(node.inputs[Recurrence::kMask]);
  const std::string is_real = mask.empty() ? "" : onnx.cast(mask, OnnxType::i64);
  if (!mask.empty()) {
    const std::string priority =
        onnx.add("Sub", {onnx.add("Mul", {is_real, onnx.index(size.steps)}), step_numbers(onnx, size.steps)});
    const std::string order = onnx.add("TopK", {priority, onnx.list({size.steps})}, {}, 2);
    operands[0] = pick_steps(onnx, operands[0], with_last_axis(onnx, order));
    const std::string lengths = onnx.add("Max", {real_steps(onnx, mask), onnx.scalar(1)});
    operands.push_back(onnx.cast(onnx.reshape(lengths, {0}), OnnxType::i32));
  }
  operands[0] = onnx.transpose(operands[0], {1, 0, 2});
  OnnxAttributes attributes{{"hidden_size", size.units},
                            {"direction", size.directions == 2 ? "bidirectional" : "forward"}};
  if (op.cell == math::CellKind::gru) attributes["linear_before_reset"] = 1;
  std::string y = onnx.add(op.cell == math::CellKind::lstm ? "LSTM" : "GRU", operands, attributes);
  y = onnx.reshape(onnx.transpose(y, {2, 0, 1, 3}), {0, size.steps, size.directions * size.units});
  if (mask.empty()) return y;
  const std::string earlier_real_steps = onnx.add("CumSum", {is_real, onnx.index(1)}, {{"exclusive", 1}});
  return zero_padding(onnx, pick_steps(onnx, y, with_last_axis(onnx, earlier_real_steps)), mask);
}

}  // namespace

std::vector<const Node*> parts_of_recurrence(const Graph& graph, const Node& node) {
  std::vector<const Node*> parts;
  if (node.as<Recurrence>() == nullptr) return parts;
  for (std::size_t i = Recurrence::kInput; i < node.inputs.size(); i += Recurrence::kOperandsPerDirection) {
    parts.push_back(producer(graph, node.inputs[i]));
    if (const Node* sum = producer(graph, parts.back()->inputs[2])) parts.push_back(sum);
  }
  return parts;
}

std::optional<std::string> translate_sequential(Translation& onnx, const Node& node) {
  const std::vector<TensorId>& in = node.inputs;
  if (const auto* op = node.as<ops::FindPadding>()) return find_padding(onnx, op->padding, in[0]);
  if (node.as<ops::MeanOverTime>() != nullptr) return mean_over_time(onnx, onnx.value(in[0]), onnx.value(in[1]));
  if (const auto* op = node.as<ops::LastStep>()) return last_step(onnx, op->bidirectional, in);
  if (node.as<ops::PositionEmbedding>() != nullptr) return position_embedding(onnx, in);
  if (const auto* op = node.as<ops::Attention>()) return attention(onnx, *op, in);
  if (const auto* op = node.as<Recurrence>()) return recurrence(onnx, *op, node);
  return std::nullopt;
}

}  // namespace tutti
