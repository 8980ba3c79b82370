#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Before differentiation: if a 16-bit linear layer gives `logits` and nothing reads them yet, it gets more units, with
// weights of zero, until its rows suit the tensor cores. Gives the logits to use from now on, in place of the old ones.
// The loss must be told the true number of classes.
TensorId pad_classes(Graph& graph, TensorId logits);

}  // namespace tutti
