#pragma once

#include <cstddef>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

// A product in which one side is a rank's batch. The large matrix is then used only a few dozen times, so a general
// GEMM, which first fetches and packs it and then multiplies, spends half its time waiting for memory. This one fetches
// the next panel from inside the multiplication of the current one.
void skinny_gemm(const Product<float>& product, std::byte* workspace);

std::size_t skinny_gemm_workspace_bytes();

}  // namespace tutti::cpu
