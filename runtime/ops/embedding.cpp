#include "runtime/ops/embedding.h"

namespace tutti::ops {

void Embedding::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  Graph& graph = backward.graph();
  const std::vector<TensorId>& in = node.inputs;
  const std::vector gradient{graph.add_tensor(graph.type(output_gradient)), graph.add_tensor(graph.type(in[kIds]))};
  graph.add_node(make_op<TouchedRows>(lookup), {output_gradient, in[kIds], in[kControl], in[kMask], in[kTable]},
                 gradient);
  if (!lookup.sparse) backward.emit(make_op<ScatterRows>(), gradient, {in[kTable]});
}

TensorId embedding(Graph& graph, TensorId ids, TensorId table, TensorId control, Lookup lookup) {
  const TensorType& type = graph.type(table);
  return graph.apply(make_op<Embedding>(lookup), {ids, table, control, kNoTensor},
                     {concatenate(graph.shape(ids), {type.shape[1]}), type.dtype});
}

}  // namespace tutti::ops
