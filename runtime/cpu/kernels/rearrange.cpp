#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

void add_rearrange_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cpu
