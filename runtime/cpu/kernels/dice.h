#pragma once

#include "runtime/cpu/kernel_table.h"
#include "runtime/ops/loss.h"

namespace tutti::cpu {

// The Loss op of either kind of Dice.
KernelPointer dice(const ops::Loss& op, const KernelRequest& request);

}  // namespace tutti::cpu
