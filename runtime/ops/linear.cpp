#include "runtime/ops/linear.h"

#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

// The operands of the forward pass, which the two gradients have in other roles. `rows` is x or y.
struct LinearTypes {
  TensorType x, weight, bias, y;

  LinearTypes(const TensorType& rows, std::int64_t in, std::int64_t out)
      : x(rows.with(Layout::row_major)), weight{{out, in}, x.dtype}, bias{{out}, x.dtype}, y(x) {
    x.shape.back() = in;
    y.shape.back() = out;
  }
};

}  // namespace

std::vector<std::string> Linear::describe() const { return {relu ? "relu" : ""}; }

Signature Linear::infer(const GivenTypes& given) const {
  const TensorType& x = given.input(0, 1);
  const LinearTypes types(x, x.shape.back(), given.input(1, 2).shape[0]);
  return {{types.x, types.weight, optional(types.bias)}, {types.y}};
}

Signature LinearInputGradient::infer(const GivenTypes& given) const {
  const TensorType& dy = given.input(0, 1);
  const LinearTypes types(dy, given.input(1, 2).shape[1], dy.shape.back());
  return {{types.y, types.weight}, {types.x}};
}

Signature LinearWeightGradient::infer(const GivenTypes& given) const {
  const TensorType& dy = given.input(0, 1);
  const LinearTypes types(dy, given.input(1, 1).shape.back(), dy.shape.back());
  const auto perhaps_wide = [&](std::size_t output, const TensorType& type) {
    const DType wide = master_dtype(type.dtype);
    return given.has_output(output) && given.output(output).dtype == wide ? type.with(wide) : type;
  };
  return {{types.y, types.x}, {perhaps_wide(0, types.weight), optional(perhaps_wide(1, types.bias))}};
}

double product_flops(const Graph& graph, TensorId y, TensorId weight) {
  return 2 * static_cast<double>(graph.type(y).count()) *
         static_cast<double>(element_count(axes_from(graph.shape(weight), 1)));
}

double Linear::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.outputs[0], node.inputs[1]);
}

double LinearInputGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.inputs[1]);
}

double LinearWeightGradient::flops(const Graph& graph, const Node& node) const {
  return product_flops(graph, node.inputs[0], node.outputs[0]);
}

void Linear::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<LinearWeightGradient>(), {output_gradient, node.inputs[0]}, {node.inputs[1], node.inputs[2]});
  backward.emit(make_op<LinearInputGradient>(), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId linear(Graph& graph, TensorId x, TensorId weight, TensorId bias) {
  return graph.apply(make_op<Linear>(), {to_layout(graph, x, Layout::row_major), weight, bias});
}

}  // namespace tutti::ops
