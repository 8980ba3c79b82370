#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Whether a tensor has passed through a ReLU, forwards or backwards, and since then only through ops that keep zeros.
// About half of it is then zero, and more as training goes on.
bool is_rectified(const Graph& graph, TensorId id);

}  // namespace tutti
