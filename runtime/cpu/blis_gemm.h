#pragma once

#include <string>

#include "runtime/cpu/matrix.h"

namespace tutti::cpu {

// The first call fixes BLIS's kernel for the process.
void start_blis();

std::string blis_kernel();
std::string blis_version();

void blis_gemm(const Product<float>& product);
void blis_gemm(const Product<double>& product);

}  // namespace tutti::cpu
