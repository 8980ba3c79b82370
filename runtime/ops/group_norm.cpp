#include "runtime/ops/group_norm.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void GroupNorm::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  const std::vector<TensorId>& in = node.inputs;
  backward.emit(make_op<GroupNormGradient>(groups, relu), {output_gradient, in[0], in[1], in[2], node.outputs[1]}, in);
}

TensorId group_norm(Graph& graph, TensorId x, TensorId weight, TensorId bias, const GroupNorm& op) {
  x = to_layout(graph, x, Layout::channels_last);
  const TensorType& type = graph.type(x);
  if (type.shape[1] % op.groups != 0) {
    reject("groups is {}, but must divide the {} channels of samples of shape {}", op.groups, type.shape[1],
           to_string(axes_from(type.shape, 1)));
  }
  const TensorId y = graph.add_tensor(type);
  const TensorId saved = graph.add_tensor({{type.shape[0], op.groups, 2}, master_dtype(type.dtype)});
  graph.add_node(make_op<GroupNorm>(op), {x, weight, bias}, {y, saved});
  return y;
}

}  // namespace tutti::ops
