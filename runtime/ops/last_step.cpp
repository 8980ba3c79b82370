#include "runtime/ops/last_step.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {

void LastStep::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<LastStepGradient>(bidirectional), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId last_step(Graph& graph, TensorId x, TensorId mask, bool bidirectional) {
  const TensorType& type = graph.type(x);
  if (bidirectional && type.shape[2] % 2 != 0) {
    reject("{} features do not split into two directions; put it after a bidirectional layer, or remove bidirectional",
           type.shape[2]);
  }
  return graph.apply(make_op<LastStep>(bidirectional), {to_layout(graph, x, Layout::row_major), mask},
                     {{type.shape[0], type.shape[2]}, type.dtype});
}

}  // namespace tutti::ops
