#include "runtime/ops/batch_norm.h"

#include "runtime/math/batch_norm.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

TensorType sums_type(const Shape& x) { return {{x[1], sizeof(math::ChannelSums) / sizeof(double)}, DType::f64}; }

}  // namespace

void BatchNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  Graph& graph = backward.graph();
  const std::vector<TensorId>& in = node.inputs;
  const bool has_residual = in[kResidual] != kNoTensor;
  const bool masks = relu && training && !has_residual;
  const bool masks_by_y = relu && training && has_residual && !sync;
  const TensorId dy =
      relu && !masks && !masks_by_y ? undo_relu(graph, output_gradient, node.outputs[0]) : output_gradient;
  if (!masks_by_y) backward.pass(dy, in[kResidual]);
  if (!training) {
    // A frozen layer, whose fixed statistics leave only a scale for each channel.
    BatchNorm scale = *this;
    scale.relu = false;
    backward.emit(make_op<BatchNorm>(scale),
                  {dy, in[kWeight], kNoTensor, kNoTensor, in[kRunningVar], in[kControl], kNoTensor, kNoTensor},
                  {in[kX]});
    return;
  }
  std::vector inputs{dy, in[kX], in[kWeight], in[kBias], node.outputs.at(1), in[kControl]};
  std::vector sums{kNoTensor, kNoTensor};
  if (sync) {
    for (TensorId& id : sums) id = graph.add_tensor(sums_type(graph.shape(dy)));
    graph.add_node(make_op<BatchNormGradientSums>(masks), inputs, sums);
    graph.add_node(make_op<AllReduce>(), {}, {sums.back()});
  }
  inputs.insert(inputs.end(), sums.begin(), sums.end());
  inputs.push_back(masks_by_y ? node.outputs[0] : kNoTensor);
  const std::size_t emitted = graph.nodes().size();
  backward.emit(make_op<BatchNormGradient>(masks), inputs, {in[kX], in[kWeight], in[kBias]});
  if (!masks_by_y) return;
  // Not through emit, since the kernel needs this output even if nothing else does. A norm that trains is never
  // dropped.
  const TensorId masked = graph.add_tensor(graph.type(dy));
  graph.nodes().at(emitted).outputs.push_back(masked);
  backward.pass(masked, in[kResidual]);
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
  TensorId sums = kNoTensor;
  if (op.training && op.sync) {
    sums = graph.apply(make_op<BatchNormSums>(), {x, control}, sums_type(type.shape));
    graph.add_node(make_op<AllReduce>(), {}, {sums});
  }
  graph.add_node(make_op<BatchNorm>(op),
                 {x, state.weight, state.bias, state.running_mean, state.running_var, control, kNoTensor, sums},
                 outputs);
  return y;
}

}  // namespace tutti::ops
