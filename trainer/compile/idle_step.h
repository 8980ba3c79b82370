#pragma once

#include "runtime/base/range.h"
#include "runtime/graph/graph.h"

namespace tutti {

// For a rank that has no sample. Replaces the nodes of `model` and the backward pass by ones that give zeros for the
// `losses` and the gradients, so that the rank still takes its part in each collective.
void make_idle(Graph& graph, Range model, const std::vector<TensorId>& losses);

}  // namespace tutti
