#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Lets the backward pass of a fused graph work some activations out again, so that they need not be kept for it. It
// takes the cheapest that bring the bytes in use at any time down to `limit`, or else comes as close as it can. No
// node runs more than twice, and the results keep their bits.
void recompute_activations(Graph& graph, std::size_t limit);

}  // namespace tutti
