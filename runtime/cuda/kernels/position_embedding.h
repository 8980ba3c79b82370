#pragma once

#include "runtime/cuda/kernel_table.h"

namespace tutti::cuda {

// A part of add_attention_kernels.
void add_position_embedding_kernels(KernelTable& table);

}  // namespace tutti::cuda
