#include "runtime/ops/recurrent.h"

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"

namespace tutti::ops {
namespace {

bool adds_products(math::CellKind cell) {
  return math::with_cell(cell, []<class Cell>(Cell) { return Cell::kAddsProducts; });
}

std::int64_t direction_count(const Node& node) {
  return static_cast<std::int64_t>(node.inputs.size() / Recurrence::kOperandsPerDirection);
}

}  // namespace

double Recurrence::flops(const Graph& graph, const Node& node) const {
  return static_cast<double>(direction_count(node)) * product_flops(graph, node.inputs[kInput], node.inputs[kWeight]);
}

double RecurrenceGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[kGates], node.inputs[kWeight]);
}

void Recurrence::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  Graph& graph = backward.graph();
  for (std::int64_t direction = direction_count(node) - 1; direction >= 0; --direction) {
    const auto in = [&](Input operand) { return node.inputs[of_direction(operand, direction)]; };
    const auto out = [&](Output operand) { return node.outputs[of_direction(operand, direction)]; };
    const TensorType& type = graph.type(in(kInput));
    const TensorId d_input = graph.add_tensor(type);
    const TensorId d_hidden = adds_products(cell) ? kNoTensor : graph.add_tensor(type);
    graph.add_node(make_op<RecurrenceGradient>(cell, direction),
                   {out(kGates), out(kMemo), out(kPrevious), output_gradient, in(kWeight), node.inputs[kMask]},
                   {d_input, d_hidden});
    backward.emit(make_op<LinearWeightGradient>(), {adds_products(cell) ? d_input : d_hidden, out(kPrevious)},
                  {in(kWeight), in(kBias)});
    backward.pass(d_input, in(kInput));
  }
}

TensorId recurrent(Graph& graph, TensorId x, TensorId mask, math::CellKind cell,
                   const std::vector<RecurrentWeights>& directions, bool training) {
  x = to_layout(graph, x, Layout::row_major);
  const TensorType& type = graph.type(x);
  const std::int64_t units = graph.shape(directions.front().weight_hh)[1];
  const auto sequences = [&](std::int64_t width, DType dtype) {
    return graph.add_tensor({{type.shape[0], type.shape[1], width}, dtype});
  };
  std::vector inputs{mask};
  std::vector outputs{sequences(std::ssize(directions) * units, type.dtype)};
  for (const RecurrentWeights& own : directions) {
    // As one bias, the two need only one sum over all steps for their gradients.
    const bool joins_biases = own.bias_ih != kNoTensor && adds_products(cell);
    const TensorId input =
        linear(graph, x, own.weight_ih, joins_biases ? add(graph, own.bias_ih, own.bias_hh) : own.bias_ih);
    inputs.insert(inputs.end(), {input, own.weight_hh, joins_biases ? kNoTensor : own.bias_hh});
    if (!training) continue;
    outputs.insert(outputs.end(), {graph.add_tensor(graph.type(input)), sequences(units, master_dtype(type.dtype)),
                                   sequences(units, type.dtype)});
  }
  outputs.resize(inputs.size(), kNoTensor);
  graph.add_node(make_op<Recurrence>(cell), inputs, outputs);
  return outputs.front();
}

}  // namespace tutti::ops
