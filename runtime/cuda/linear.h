#pragma once

#include <vector>

#include "runtime/cuda/libraries.h"

namespace tutti::cuda {

enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

// cuBLASLt's kernels for a pass of a linear op, or of a convolution that is one: its operands are those of ops::Linear
// and its gradients, with the features innermost.
std::vector<KernelPointer> linear_candidates(Libraries& libraries, const KernelRequest& request, Pass pass, bool relu);

}  // namespace tutti::cuda
