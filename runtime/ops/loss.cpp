#include "runtime/ops/loss.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/loss_scale.h"

namespace tutti::ops {
namespace {

bool is_image(const Shape& output) { return output.size() > 3; }
std::size_t class_axis(const Shape& output) { return is_image(output) ? 1 : output.size() - 1; }

}  // namespace

std::vector<std::string> Loss::describe() const {
  constexpr std::array kNames{"cross_entropy", "binary_cross_entropy", "mse", "mae", "huber", "dice", "binary_dice"};
  return {kNames.at(static_cast<std::size_t>(settings.kind))};
}

void Loss::differentiate(Backward& backward, const Node& node, TensorId /*output_gradient*/) const {
  const TensorId factor = backward.gradient_of(node.outputs[kTotals]);
  if (factor == kUnitGradient) return backward.pass(node.outputs[kGradient], node.inputs[kOutput]);
  backward.emit(make_op<Scale>(), {node.outputs[kGradient], factor}, {node.inputs[kOutput]});
}

// The sum is the whole loss, so its own gradient is 1.
void WeightedLossSum::differentiate(Backward& backward, const Node& node, TensorId /*output_gradient*/) const {
  for (std::size_t i = 0; i < terms.size(); ++i) backward.pass(node.outputs[1 + i], node.inputs[2 + i]);
}

Signature Loss::infer(const GivenTypes& given) const {
  const TensorType& output = given.input(kOutput, 1);
  const TensorType target = target_type(output, settings.kind);
  const bool weighs_targets =
      !is_dice(settings.kind) && given.has_input(kWeights) && given.input(kWeights).count() == target.count();
  const TensorType weights = output.master(weighs_targets ? target.shape : Shape{output.shape[0]});
  return {{output, any_shape(target), StepControl::type(), optional(LossScale::type()), optional(any_shape(weights))},
          {optional(output), LossTotals::type(), optional(dice_sums_type(output.shape[0], classes))}};
}

Signature LossDenominators::infer(const GivenTypes& given) const {
  Signature signature{{StepControl::type()}, {}};
  signature.inputs.resize(std::max<std::size_t>(given.input_count(), 2), LossTotals::type());
  signature.outputs = {TensorType{{std::ssize(signature.inputs)}, DType::f64}};
  return signature;
}

Signature WeightedLossSum::infer(const GivenTypes& given) const {
  Signature signature{{StepControl::type(), TensorType{{std::ssize(terms) + 1}, DType::f64}}, {LossTotals::type()}};
  signature.inputs.insert(signature.inputs.end(), terms.size(), LossTotals::type());
  // A graph without a backward pass needs no factors.
  if (given.output_count() != 1) signature.outputs.resize(1 + terms.size(), optional(TensorType{{1}, DType::f64}));
  return signature;
}

std::int64_t class_count(const Shape& output) { return output[class_axis(output)]; }

TensorType target_type(const TensorType& output, LossKind kind) {
  if (!takes_labels(kind)) return {output.shape, output.dtype};
  Shape positions = output.shape;
  positions.erase(positions.begin() + static_cast<std::ptrdiff_t>(class_axis(positions)));
  return {positions, DType::i32};
}

TensorId loss_input(Graph& graph, TensorId output, LossKind kind) {
  const bool per_pixel = takes_labels(kind) && is_image(graph.shape(output));
  output = to_layout(graph, output, per_pixel ? Layout::channels_last : Layout::row_major);
  return kind == LossKind::cross_entropy ? output : cast(graph, output, master_dtype(graph.type(output).dtype));
}

TensorId loss(Graph& graph, const LossOperands& operands, const Loss& op, bool with_gradient) {
  const TensorId gradient = with_gradient ? graph.add_tensor(graph.type(operands.output)) : kNoTensor;
  graph.add_node(make_op<Loss>(op),
                 {operands.output, operands.target, operands.control, operands.scale, operands.weights},
                 {gradient, operands.totals, operands.dice_sums});
  return gradient;
}

}  // namespace tutti::ops
