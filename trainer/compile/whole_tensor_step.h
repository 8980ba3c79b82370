#pragma once

#include "trainer/compile/replica_graph.h"

namespace tutti {

// The step of LAMB or Muon, which takes the place of ops::Update and gives the same norms. Each rank must hold all of
// the parameters, their moments and their summed gradients.
void add_whole_tensor_step(ReplicaGraph& graph, TensorId totals, TensorId squared_norm);

}  // namespace tutti
