#include "runtime/ops/position_embedding.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

Signature added_positions(const TensorType& sequences, std::int64_t table_steps) {
  const TensorType x = sequences.with(Layout::row_major);
  if (x.shape[1] > table_steps) {
    reject("the sequence has {} steps, but the table has only {}; raise `steps`, or use shorter sequences", x.shape[1],
           table_steps);
  }
  return {{x, x.master({table_steps, x.shape[2]})}, {x}};
}

}  // namespace

Signature PositionEmbedding::infer(const GivenTypes& given) const {
  return added_positions(given.input(0, 3), given.input(1, 2).shape[0]);
}

Signature PositionEmbeddingGradient::infer(const GivenTypes& given) const {
  const auto [in, out] = added_positions(given.input(0, 3), given.output(0, 2).shape[0]);
  return {out, {in[1]}};
}

void PositionEmbedding::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<PositionEmbeddingGradient>(), {output_gradient}, {node.inputs[1]});
  backward.pass(output_gradient, node.inputs[0]);
}

TensorId position_embedding(Graph& graph, TensorId x, TensorId table) {
  return graph.apply(make_op<PositionEmbedding>(), {to_layout(graph, x, Layout::row_major), table});
}

}  // namespace tutti::ops
