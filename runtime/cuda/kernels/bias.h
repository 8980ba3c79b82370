#pragma once

#include "runtime/cuda/kernel_table.h"

namespace tutti::cuda {

void add_bias_kernels(KernelTable& table);

}  // namespace tutti::cuda
