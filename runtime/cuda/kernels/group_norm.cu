#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_group_norm_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cuda
