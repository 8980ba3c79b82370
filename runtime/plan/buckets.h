#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// After differentiation: sums the first `bytes` of the gradients' region over the ranks. Backward finishes that region
// from its end, so each slice of about `bucket_bytes` gets its AllReduce right after its last writer. With 0, there is
// one.
void reduce_gradients(Graph& graph, std::size_t bytes, DType dtype, std::size_t bucket_bytes);

}  // namespace tutti
