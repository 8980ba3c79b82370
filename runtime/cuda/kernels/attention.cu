#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_attention_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cuda
