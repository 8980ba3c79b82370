#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// The bytes that a node must read and write at least: each operand once, and of a table the rows that its ids name.
double traffic_bytes(const Graph& graph, const Node& node);

}  // namespace tutti
