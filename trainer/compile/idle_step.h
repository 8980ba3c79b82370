#pragma once

#include "runtime/base/range.h"
#include "trainer/compile/replica_graph.h"

namespace tutti {

// For a rank that has no sample. Takes out the nodes of `model` and of the backward pass, and gives zeros for the
// `losses`, so that the rank still takes its part in each collective.
void make_idle(Graph& graph, Range model, const std::vector<TensorId>& losses);

// Gives zero for each gradient that no node writes. It does so even if that is only added, since a bucket's collective
// takes its place behind the last writer.
void write_missing_gradients(ReplicaGraph& graph, bool accumulates);

}  // namespace tutti
