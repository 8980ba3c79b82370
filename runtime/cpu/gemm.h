#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

std::size_t gemm_workspace_bytes();

// Runs on BLIS, except for fp32 products with a short side. The choice follows from the sizes alone.
void gemm(const Product<float>& product, std::byte* workspace);
void gemm(const Product<double>& product, std::byte* workspace);

}  // namespace tutti::cpu
