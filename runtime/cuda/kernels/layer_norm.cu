#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_layer_norm_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cuda
