#pragma once

#include "trainer/compile/replica_graph.h"

namespace tutti {

// The tensors of a step's forward pass.
struct ForwardPass {
  std::vector<TensorId> batch, inputs;
  std::vector<ModelValue> outputs;
};

// Appends to a validation step what puts the metrics' operands into the exchange. A captured loss does not show the
// model's outputs, so the model then runs once more, as it does for captured metrics.
void add_metric_operands(ReplicaGraph& graph, const ResolvedRun& run, const ForwardPass& pass,
                         const ForwardOptions& options);

}  // namespace tutti
