#pragma once

#include "trainer/compile/replica_graph.h"
#include "trainer/compile/sparse_tables.h"

namespace tutti {

// A window's end. With `is_plain`, it leaves out the run's compression and outer optimizer.
void add_averaging(ReplicaGraph& graph, SparseTables& tables, bool is_plain);

}  // namespace tutti
