#include "runtime/ops/last_step.h"

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/sequence.h"

namespace tutti::ops {

std::vector<std::string> LastStepPass::describe() const { return {bidirectional ? "bidirectional" : ""}; }

Signature LastStep::infer(const GivenTypes& given) const {
  if (const std::int64_t features = given.input(0, 3).shape[2]; bidirectional && features % 2 != 0) {
    reject("{} features do not split into two directions; put it after a bidirectional layer, or remove bidirectional",
           features);
  }
  return over_time(given);
}

Signature LastStepGradient::infer(const GivenTypes& given) const { return over_time_gradient(given); }

void LastStep::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  backward.emit(make_op<LastStepGradient>(bidirectional), {output_gradient, node.inputs[1]}, {node.inputs[0]});
}

TensorId last_step(Graph& graph, TensorId x, TensorId mask, bool bidirectional) {
  return graph.apply(make_op<LastStep>(bidirectional), {to_layout(graph, x, Layout::row_major), mask});
}

}  // namespace tutti::ops
