#pragma once

#include "runtime/cuda/libraries.h"

namespace tutti::cuda {

// D [m, n] = op(A) [m, k] * op(B) [k, n], packed and column-major, which is all that cuBLASLt's epilogues take. A is
// the node's second input, B its first, and D its first output, which may be fp32 beside bf16 factors.
struct Product {
  std::int64_t m, n, k;
  cublasOperation_t on_a, on_b;
};

// The epilogue is DEFAULT, BIAS (from the third input) or BGRADB (into the second output). Null if cuBLASLt has no
// algorithm for it.
KernelPointer matmul(Libraries& libraries, const KernelRequest& request, const Product& product,
                     cublasLtEpilogue_t epilogue);

}  // namespace tutti::cuda
