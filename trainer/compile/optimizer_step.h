#pragma once

#include "trainer/compile/replica_graph.h"
#include "trainer/compile/sparse_tables.h"

namespace tutti {

// Drops the step of `totals` if they, or the squared norm if there is one, are not finite.
void add_guard(ReplicaGraph& graph, const Tensor& totals, TensorId squared_norm);

// One step on the gradients as they stand, which leaves the whole parameters with every rank. The ranks of a lone node
// that share their gradients add them up in the same pass.
void add_optimizer_step(ReplicaGraph& graph, SparseTables& tables, const Tensor& totals);

}  // namespace tutti
