#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

std::size_t gemm_workspace_bytes();

// Chooses between BLIS and skinny_gemm() by the sizes and the vector level.
void gemm(const Product<float>& product, std::byte* workspace);
void gemm(const Product<double>& product, std::byte* workspace);

}  // namespace tutti::cpu
