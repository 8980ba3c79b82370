#include "runtime/ops/sequence.h"

#include <fmt/core.h>

#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

TensorType without_time(const TensorType& x) { return {{x.shape[0], x.shape[2]}, x.dtype}; }

}  // namespace

TensorType mask_type(const TensorType& sequences) { return {{sequences.shape[0], sequences.shape[1]}, DType::i32}; }

Signature over_time(const GivenTypes& given) {
  const TensorType x = given.input(0, 3).with(Layout::row_major);
  return {{x, optional(mask_type(x))}, {without_time(x)}};
}

Signature over_time_gradient(const GivenTypes& given) {
  const TensorType dx = given.output(0, 3).with(Layout::row_major);
  return {{without_time(dx), optional(mask_type(dx))}, {dx}};
}

std::vector<std::string> FindPadding::describe() const { return {fmt::format("value {}", padding)}; }

Signature FindPadding::infer(const GivenTypes& given) const {
  const TensorType x = given.input(0, 2).with(Layout::row_major);
  return {{x}, {mask_type(x)}};
}

Signature MaskTargets::infer(const GivenTypes& given) const {
  const TensorType targets = given.input(0, 2).with(Layout::row_major);
  return {{targets, mask_type(targets)}, {targets}};
}

Signature MeanOverTime::infer(const GivenTypes& given) const { return over_time(given); }

Signature MeanOverTimeGradient::infer(const GivenTypes& given) const { return over_time_gradient(given); }

void MeanOverTime::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<MeanOverTimeGradient>(), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId find_padding(Graph& graph, TensorId x, double padding) {
  return graph.apply(make_op<FindPadding>(padding), {to_layout(graph, x, Layout::row_major)});
}

TensorId mean_over_time(Graph& graph, TensorId x, TensorId mask) {
  return graph.apply(make_op<MeanOverTime>(), {to_layout(graph, x, Layout::row_major), mask});
}

}  // namespace tutti::ops
