#pragma once

#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

// A part of add_attention_kernels.
void add_position_embedding_kernels(KernelTable& table);

}  // namespace tutti::cpu
