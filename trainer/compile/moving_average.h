#pragma once

#include "trainer/compile/replica_graph.h"

namespace tutti {

// Appends the update of the parameters' moving average, to a step that ends a period. All ranks have the same
// parameters there.
void add_moving_average(ReplicaGraph& graph, const EmaSpec& spec);

}  // namespace tutti
