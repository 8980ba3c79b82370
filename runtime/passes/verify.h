#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Fails at the first node that could not run as it stands, and prints it. That is a fault of the code that built the
// graph, never of the run file. The graph's inputs must have their places outside the arena. The time is linear in
// the graph's size.
void verify(const Graph& graph);

}  // namespace tutti
