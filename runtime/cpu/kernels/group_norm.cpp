#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

void add_group_norm_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cpu
