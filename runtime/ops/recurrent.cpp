#include "runtime/ops/recurrent.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/sequence.h"

namespace tutti::ops {
namespace {

bool adds_products(math::CellKind cell) {
  return math::with_cell(cell, []<class Cell>(Cell) { return Cell::kAddsProducts; });
}

std::int64_t direction_count(const Node& node) {
  return static_cast<std::int64_t>(node.inputs.size() / Recurrence::kOperandsPerDirection);
}

const char* name_of(math::CellKind cell) { return cell == math::CellKind::lstm ? "lstm" : "gru"; }

// One direction's operands. The input's products have the type of the gates.
struct DirectionTypes {
  TensorType gates, weight, bias, memo, previous;

  DirectionTypes(math::CellKind cell, const TensorType& sequences, std::int64_t units)
      : gates{{sequences.shape[0], sequences.shape[1], math::gate_count(cell) * units}, sequences.dtype},
        weight{{gates.shape[2], units}, gates.dtype},
        bias{{gates.shape[2]}, gates.dtype},
        memo(gates.master({gates.shape[0], gates.shape[1], units})),
        previous(memo.with(gates.dtype)) {}
};

}  // namespace

std::vector<std::string> Recurrence::describe() const { return {name_of(cell)}; }

std::vector<std::string> RecurrenceGradient::describe() const {
  return {name_of(cell), fmt::format("direction {}", direction)};
}

Signature Recurrence::infer(const GivenTypes& given) const {
  const DirectionTypes own(cell, given.input(kInput, 3), given.input(kWeight, 2).shape[1]);
  const auto directions = static_cast<std::int64_t>(given.input_count() / kOperandsPerDirection);
  TensorType y = own.previous;
  y.shape[2] *= directions;
  Signature signature{{optional(mask_type(y))}, {y}};
  for (std::int64_t direction = 0; direction < directions; ++direction) {
    signature.inputs.insert(signature.inputs.end(), {own.gates, own.weight, optional(own.bias)});
    for (const TensorType& note : {own.gates, own.memo, own.previous})
      signature.outputs.push_back(only_if(training, note));
  }
  return signature;
}

Signature RecurrenceGradient::infer(const GivenTypes& given) const {
  const std::int64_t units = given.input(kWeight, 2).shape[1];
  const DirectionTypes own(cell, given.input(kGates, 3), units);
  TensorType dy = own.previous;
  dy.shape[2] *= std::max(given.input(kDy, 3).shape[2] / units, direction + 1);
  return {{own.gates, own.memo, own.previous, dy, own.weight, optional(mask_type(dy))},
          {own.gates, only_if(!adds_products(cell), own.gates)}};
}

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
    const Node& steps =
        graph.add_node(make_op<RecurrenceGradient>(cell, direction),
                       {out(kGates), out(kMemo), out(kPrevious), output_gradient, in(kWeight), node.inputs[kMask]});
    const TensorId d_input = steps.outputs[0];
    const TensorId d_hidden = steps.outputs[1];
    backward.emit(make_op<LinearWeightGradient>(), {adds_products(cell) ? d_input : d_hidden, out(kPrevious)},
                  {in(kWeight), in(kBias)});
    backward.pass(d_input, in(kInput));
  }
}

TensorId recurrent(Graph& graph, TensorId x, TensorId mask, math::CellKind cell,
                   const std::vector<RecurrentWeights>& directions, bool training) {
  x = to_layout(graph, x, Layout::row_major);
  std::vector inputs{mask};
  for (const RecurrentWeights& own : directions) {
    // As one bias, the two need only one sum over all steps for their gradients.
    const bool joins_biases = own.bias_ih != kNoTensor && adds_products(cell);
    const TensorId input =
        linear(graph, x, own.weight_ih, joins_biases ? add(graph, own.bias_ih, own.bias_hh) : own.bias_ih);
    inputs.insert(inputs.end(), {input, own.weight_hh, joins_biases ? kNoTensor : own.bias_hh});
  }
  return graph.apply(make_op<Recurrence>(cell, training), inputs);
}

}  // namespace tutti::ops
