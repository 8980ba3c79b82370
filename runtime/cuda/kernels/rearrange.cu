#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_rearrange_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cuda
