#include "runtime/ops/batch_norm.h"

#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void BatchNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const std::vector<TensorId>& in = node.inputs;
  const bool has_residual = in[kResidual] != kNoTensor;
  const TensorId dy =
      relu && has_residual ? undo_relu(backward.graph(), output_gradient, node.outputs[0]) : output_gradient;
  backward.pass(dy, in[kResidual]);
  backward.emit(make_op<BatchNormGradient>(relu && !has_residual),
                {dy, in[kX], in[kWeight], in[kBias], node.outputs.at(1), in[kControl]},
                {in[kX], in[kWeight], in[kBias]});
}

TensorId batch_norm(Graph& graph, TensorId x, const BatchNormState& state, TensorId control, const BatchNorm& op) {
  x = to_layout(graph, x, Layout::channels_last);
  const TensorType& type = graph.type(x);
  const TensorId y = graph.add_tensor(type);
  std::vector<TensorId> outputs{y};
  if (op.training) {
    outputs = {y, graph.add_tensor({{2, type.shape[1]}, master_dtype(type.dtype)}), state.running_mean,
               state.running_var};
  }
  graph.add_node(make_op<BatchNorm>(op),
                 {x, state.weight, state.bias, state.running_mean, state.running_var, control, kNoTensor}, outputs);
  return y;
}

}  // namespace tutti::ops
