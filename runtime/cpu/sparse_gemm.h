#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

std::size_t sparse_gemm_workspace_bytes();

// Leaves out the terms in which a is zero, so an infinity in b spoils only the sums that need it. It takes any product,
// and beats gemm() unless most of a is nonzero.
void sparse_gemm(const Product<float>& product, std::byte* workspace);

// Whether it is the faster one at these sizes, if at most half of a is nonzero.
bool sparse_gemm_pays(std::int64_t m, std::int64_t n, std::int64_t k);

}  // namespace tutti::cpu
