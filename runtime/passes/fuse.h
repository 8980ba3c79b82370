#pragma once

#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

struct FuseOptions {
  bool is_host = true;

  // Tensors in the arena that the caller will read, or give to later nodes. Any other may vanish or be overwritten.
  std::vector<TensorId> kept{};  // NOLINT(readability-redundant-member-init): callers may leave it out
};

// Joins neighbouring nodes, to save passes over memory. It comes after differentiation, if there is any, and before
// the nodes that use the gradients are added.
void fuse(Graph& graph, const FuseOptions& options = {});

// Keeps the planner from using these tensors' memory again, so that they can be read after the last node.
void keep_to_end(Graph& graph, const std::vector<TensorId>& kept);

}  // namespace tutti
