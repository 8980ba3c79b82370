#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

// Made for a product with a short side. Each value of the larger factor is then used so few times that a general GEMM,
// which first fetches and packs it and then multiplies, waits long for memory. This one fetches while it multiplies.
void skinny_gemm(const Product<float>& product, std::byte* workspace);

std::size_t skinny_gemm_workspace_bytes();

}  // namespace tutti::cpu
