#pragma once

#include <string>

#include "runtime/graph/graph.h"

namespace tutti {

// One line, such as
//
//   %7 fp32[64, 10] = linear{relu}(%4, %2@parameters+0, _)  # layer head
//
// Tensors go by their numbers, and `_` is an absent one. Those outside the arena have their region and their offset in
// bytes. A `+` marks an output that is added to. The node's layer and tags follow the `#`.
std::string to_string(const Graph& graph, const Node& node);

// Each node's number and line, in the order in which they run.
std::string to_string(const Graph& graph);

}  // namespace tutti
