#include "runtime/cpu/kernel_table.h"

namespace tutti::cpu {

void add_embedding_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cpu
