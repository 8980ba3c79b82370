#include "runtime/ops/sequence.h"

#include "runtime/ops/layout.h"

namespace tutti::ops {

void MeanOverTime::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<MeanOverTimeGradient>(), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId find_padding(Graph& graph, TensorId x, double padding) {
  const Shape& shape = graph.shape(x);
  return graph.apply(make_op<FindPadding>(padding), {to_layout(graph, x, Layout::row_major)},
                     {{shape[0], shape[1]}, DType::i32});
}

TensorId mean_over_time(Graph& graph, TensorId x, TensorId mask) {
  const TensorType& type = graph.type(x);
  return graph.apply(make_op<MeanOverTime>(), {to_layout(graph, x, Layout::row_major), mask},
                     {{type.shape[0], type.shape[2]}, type.dtype});
}

}  // namespace tutti::ops
