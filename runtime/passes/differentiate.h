#pragma once

#include "runtime/graph/graph.h"

namespace tutti {

// Appends the backward pass, from the gradient of `output` to those of all parameters. These are overwritten, or added
// to if `accumulate`, so nothing is ever zeroed first. It goes back no further than the first parameter, which a
// tensor in Region::frozen is not. The gradient of a parameter that `output` does not depend on is left unwritten.
void differentiate(Graph& graph, TensorId output, TensorId output_gradient, bool accumulate);

}  // namespace tutti
