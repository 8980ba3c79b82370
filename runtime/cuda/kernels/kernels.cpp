#include "runtime/cuda/kernels/kernels.h"

namespace tutti::cuda {

void add_own_kernels(KernelTable& table) {
  for (const auto add_kernels : kKernelFamilies) add_kernels(table);
}

}  // namespace tutti::cuda
