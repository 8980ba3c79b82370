#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_embedding_kernels(KernelTable& /*table*/) {}

}  // namespace tutti::cuda
