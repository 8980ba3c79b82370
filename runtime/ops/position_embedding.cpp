#include "runtime/ops/position_embedding.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void PositionEmbedding::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<PositionEmbeddingGradient>(), {output_gradient}, {node.inputs[1]});
  backward.pass(output_gradient, node.inputs[0]);
}

TensorId position_embedding(Graph& graph, TensorId x, TensorId table) {
  if (graph.shape(x)[1] > graph.shape(table)[0]) {
    reject("the sequence has {} steps, but the table has only {}; raise `steps`, or use shorter sequences",
           graph.shape(x)[1], graph.shape(table)[0]);
  }
  x = to_layout(graph, x, Layout::row_major);
  return graph.apply(make_op<PositionEmbedding>(), {x, table}, graph.type(x));
}

}  // namespace tutti::ops
