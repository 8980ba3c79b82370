#pragma once

#include <span>

#include "runtime/graph/graph.h"

namespace tutti {

enum class MapFusion : std::uint8_t {
  // The result still has a gradient, which works a chain out again from its inputs. So the chain's middle is never
  // kept.
  before_differentiation,
  final,
};

// Moves the expression of each Map into the Maps and reductions that read it, wherever that saves a pass over memory.
// Sums and activations next to a Map join in. Any tensor in the arena that is not `kept` may vanish.
void fuse_maps(Graph& graph, std::span<const TensorId> kept, MapFusion stage);

// Replaces each op that has no kernel by its decomposition.
void decompose(Graph& graph);

}  // namespace tutti
