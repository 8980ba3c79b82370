#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

struct Bucket {
  std::size_t start;  // in the gradients' region; it reaches to the start of the bucket before
  Node collective;
};

// After differentiation. Backward finishes the gradients' region from its end, and the buckets are in that order. Each
// one's collective goes right after its last writer.
void place_buckets(Graph& graph, const std::vector<Bucket>& buckets);

}  // namespace tutti
