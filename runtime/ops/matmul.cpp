#include "runtime/ops/matmul.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::ops {

std::vector<std::string> MatMul::describe() const {
  return {transposed_a ? "transposed a" : "", transposed_b ? "transposed b" : ""};
}

Signature MatMul::infer(const GivenTypes& given) const {
  const TensorType a = given.input(0).with(Layout::row_major);
  const TensorType b = given.input(1).with(Layout::row_major);
  const auto is_batch = [](const Shape& shape) { return shape.size() == 3 && std::ranges::min(shape) > 0; };
  if (!is_batch(a.shape) || !is_batch(b.shape) || !is_float(a.dtype) || a.dtype != b.dtype) {
    reject("matmul needs two batches of matrices in one float dtype, but got {} and {}", to_string(a), to_string(b));
  }
  const MatMulSizes size(*this, a.shape, b.shape);
  if (b.shape[0] != size.batch || b.shape[transposed_b ? 2 : 1] != size.k) {
    reject("matmul cannot multiply {}{} by {}{}", to_string(a.shape), transposed_a ? " transposed" : "",
           to_string(b.shape), transposed_b ? " transposed" : "");
  }
  return {{a, b}, {TensorType{{size.batch, size.m, size.n}, a.dtype}}};
}

double MatMul::flops(const Graph& graph, const Node& node) const {
  const MatMulSizes size(*this, graph.shape(node.inputs[0]), graph.shape(node.inputs[1]));
  return 2 * static_cast<double>(graph.type(node.outputs[0]).count()) * static_cast<double>(size.k);
}

void MatMul::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const TensorId a = node.inputs[0];
  const TensorId b = node.inputs[1];
  if (transposed_b) {
    backward.emit(make_op<MatMul>(true, transposed_a), {output_gradient, a}, {b});
  } else {
    backward.emit(make_op<MatMul>(!transposed_a, false), {a, output_gradient}, {b});
  }
  if (transposed_a) {
    backward.emit(make_op<MatMul>(transposed_b, true), {b, output_gradient}, {a});
  } else {
    backward.emit(make_op<MatMul>(false, !transposed_b), {output_gradient, b}, {a});
  }
}

}  // namespace tutti::ops
