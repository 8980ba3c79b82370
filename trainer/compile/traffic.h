#pragma once

#include "trainer/compile/replica_layout.h"

namespace tutti {

// What a node of a step's graph sends in one direction, as a bandwidth-optimal collective. Sparse rows count in full.
struct Sending {
  double rank_bytes = 0;  // by one rank, through MPI or NCCL
  double link_bytes = 0;  // by all ranks of a node, to other nodes
};

Sending sending_of(const Graph& graph, const Node& node, const ReplicaLayout& layout, bool by_nodes);

}  // namespace tutti
