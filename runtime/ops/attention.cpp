#include "runtime/ops/attention.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

// Of one product over all pairs of a query and a key that it may see.
double pair_flops(const AttentionSizes& size) {
  const auto steps = static_cast<double>(size.steps);
  return 2 * static_cast<double>(size.samples * size.width) * steps * (size.causal ? (steps + 1) / 2 : steps);
}

}  // namespace

double Attention::flops(const Graph& graph, const Node& node) const {
  return 2 * pair_flops({*this, graph.shape(node.inputs[kQkv])});
}

// Recomputing the scores is no useful work, so it does not count.
double AttentionGradient::flops(const Graph& graph, const Node& node) const {
  return 4 * pair_flops({*this, graph.shape(node.inputs[kQkv])});
}

void Attention::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<AttentionGradient>(heads, causal),
                {node.inputs[kQkv], node.inputs[kMask], node.outputs[0], node.outputs[1], output_gradient},
                {node.inputs[kQkv]});
}

TensorId attention(Graph& graph, TensorId qkv, TensorId mask, std::int64_t heads, bool causal) {
  qkv = to_layout(graph, qkv, Layout::row_major);
  const TensorType& type = graph.type(qkv);
  const std::int64_t width = type.shape[2] / 3;
  if (width % heads != 0) {
    reject("{} heads do not divide the width of {}; change `heads`, or the width of the layer before", heads, width);
  }
  const TensorId y = graph.add_tensor({{type.shape[0], type.shape[1], width}, type.dtype});
  const TensorId log_sums = graph.add_tensor({{type.shape[0], heads, type.shape[1]}, master_dtype(type.dtype)});
  graph.add_node(make_op<Attention>(heads, causal), {qkv, mask}, {y, log_sums});
  return y;
}

}  // namespace tutti::ops
