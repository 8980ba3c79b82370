#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

inline constexpr std::int64_t kThinRows = 4;  // so few of a linear layer are multiplied without packing

// Made for a product with a short side. Each value of the larger factor is then used so few times that a general GEMM,
// which first fetches and packs it and then multiplies, waits long for memory. This one fetches while it multiplies.
void skinny_gemm(const Product<float>& product, std::byte* workspace);

// The same with AVX512-BF16, which rounds the factors as it packs them.
void bf16_gemm(const Product<float>& product, std::byte* workspace);

// For either.
std::size_t skinny_gemm_workspace_bytes();

}  // namespace tutti::cpu
