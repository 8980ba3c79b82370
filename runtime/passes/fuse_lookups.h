#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Before differentiation: makes one op of an embedding and the mean over time that alone reads it.
void fuse_lookups(Graph& graph);

}  // namespace tutti
