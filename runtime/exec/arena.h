#pragma once

#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

struct ArenaPlan {
  std::vector<Place> places;  // by tensor
  std::size_t bytes = 0;
};

// Gives each tensor without a fixed place an offset in the arena. Tensors overlap only if their lifetimes do not, or if
// one is computed in place from the other. The plan depends on the graph alone.
ArenaPlan plan_arena(const Graph& graph);

}  // namespace tutti
