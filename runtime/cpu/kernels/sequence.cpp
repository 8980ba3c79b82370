#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

void add_sequence_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cpu
