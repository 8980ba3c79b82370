#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

void add_layer_norm_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cpu
