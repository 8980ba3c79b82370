#include "runtime/ops/elementwise.h"

#include "runtime/base/error.h"
#include "runtime/ops/control.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

// `refuse` gets the first's samples and those of a term with another shape.
template <class Refuse>
Signature of_equal_terms(const GivenTypes& given, std::size_t terms, Refuse refuse) {
  const TensorType& first = given.input(0);
  for (std::size_t i = 1; i < terms; ++i) {
    const Shape& shape = given.input(i).shape;
    if (shape != first.shape) refuse(to_string(axes_from(first.shape, 1)), to_string(axes_from(shape, 1)));
  }
  return {std::vector<Slot>(terms, first), {first}};
}

}  // namespace

std::vector<std::string> Activation::describe() const { return {math::name_of(kind)}; }

std::vector<std::string> ActivationGradient::describe() const { return {math::name_of(kind)}; }

std::vector<std::string> Dropout::describe() const { return {fmt::format("rate {}", rate)}; }

Signature Activation::infer(const GivenTypes& given) const { return {{given.input(0)}, {given.input(0)}}; }

Signature ActivationGradient::infer(const GivenTypes& given) const {
  const TensorType& dy = given.input(0);
  return {{dy, dy}, {dy}};
}

Signature Sum::infer(const GivenTypes& given) const {
  return of_equal_terms(given, given.input_count(), [](const std::string& a, const std::string& b) {
    reject("samples of shape {} and {} cannot be added; give both branches the same shape, for example with a shortcut",
           a, b);
  });
}

Signature Multiply::infer(const GivenTypes& given) const {
  return of_equal_terms(given, 2, [](const std::string& a, const std::string& b) {
    reject("samples of shape {} and {} cannot be multiplied; give both the same shape", a, b);
  });
}

Signature Scale::infer(const GivenTypes& given) const {
  return {{given.input(0), TensorType{{1}, DType::f64}}, {given.input(0)}};
}

Signature Dropout::infer(const GivenTypes& given) const {
  return {{given.input(0), StepControl::type()}, {given.input(0)}};
}

Signature Normalize::infer(const GivenTypes& given) const {
  const TensorType& y = given.output(0);
  return {{y.with(DType::u8)}, {y}};
}

void Activation::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const bool from_output = math::with_activation(kind, [](auto f) { return decltype(f)::kSlopeFromOutput; });
  backward.emit(make_op<ActivationGradient>(kind), {output_gradient, from_output ? node.outputs[0] : node.inputs[0]},
                node.inputs);
}

void Sum::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  for (const TensorId term : node.inputs) backward.pass(output_gradient, term);
}

void Multiply::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  for (const std::size_t i : {0, 1}) backward.emit(node.op, {output_gradient, node.inputs[1 - i]}, {node.inputs[i]});
}

void Dropout::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(node.op, {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId activation(Graph& graph, TensorId x, math::ActivationKind kind) {
  return graph.apply(make_op<Activation>(kind), {x});
}

TensorId add(Graph& graph, TensorId a, TensorId b) {
  return graph.apply(make_op<Sum>(), {a, to_layout(graph, b, graph.type(a).layout)});
}

TensorId multiply(Graph& graph, TensorId a, TensorId b) {
  return graph.apply(make_op<Multiply>(), {a, to_layout(graph, b, graph.type(a).layout)});
}

TensorId dropout(Graph& graph, TensorId x, TensorId control, double rate, std::uint64_t key) {
  return rate == 0 ? x : graph.apply(make_op<Dropout>(rate, key), {x, control});
}

}  // namespace tutti::ops
