#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// An aside node's tensors keep their memory for this many more nodes, so that the compute queue need not wait for it.
inline constexpr std::size_t kAsideSlack = 8;

// After all fusion: marks the casts of weights and the nodes that only finish a parameter's gradient. On a GPU they
// fill the gaps that the chain of activations leaves, between its kernels and while it waits for memory.
void set_nodes_aside(Graph& graph);

}  // namespace tutti
