#pragma once

#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/dense_product.h"

namespace tutti::cpu {

// Rounds the fp32 factors to bf16, and adds in fp32. Null where oneDNN has no fast and sound kernel.
KernelPointer amx_product(const DenseProduct& p);

}  // namespace tutti::cpu
