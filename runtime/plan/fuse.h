#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Before differentiation: folds ReLUs and residual sums into their neighbours, to save passes over memory. Of the
// tensors that nodes produce, only `output` is sure to remain.
void fuse_forward(Graph& graph, TensorId output);

// After differentiation: where two gradients are summed, has the second's kernel add to the first.
void fuse_accumulation(Graph& graph);

}  // namespace tutti
