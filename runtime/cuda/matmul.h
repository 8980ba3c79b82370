#pragma once

#include "runtime/cuda/libraries.h"

namespace tutti::cuda {

// D [m, n] = op(A) [m, k] * op(B) [k, n], packed and column-major, which is all that cuBLASLt's epilogues take. A is
// the node's second input, B its first, and D its first output, which may be fp32 beside 16-bit factors.
struct Product {
  std::int64_t m, n, k;
  cublasOperation_t on_a, on_b;
  std::int32_t batch = 1;  // of products whose matrices lie one after another
};

// A kernel for each of the heuristic's best algorithms, if it has any. An epilogue reads its bias from the third input,
// or writes a bias gradient to the second output. What GELU's gradient needs is the second output, and later the fourth
// input. Without GELU, a fourth input is added to the product.
std::vector<KernelPointer> matmuls(Libraries& libraries, const KernelRequest& request, const Product& product,
                                   cublasLtEpilogue_t epilogue);

}  // namespace tutti::cuda
