#pragma once

#include "runtime/cuda/kernel_table.h"

namespace tutti::cuda {

// An attention op with a padding mask, from a kernel that takes instead an fp32 term [N, T] to add to each key's
// scores.
KernelPointer with_mask_as_bias(KernelPointer biased, const KernelRequest& request);

}  // namespace tutti::cuda
