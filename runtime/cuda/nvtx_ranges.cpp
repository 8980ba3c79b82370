#include "runtime/cuda/nvtx_ranges.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define TUTTI_HAS_NVTX
#endif

namespace tutti::cuda {

void NvtxRanges::push_range([[maybe_unused]] const char* name) {
#ifdef TUTTI_HAS_NVTX
  nvtxRangePushA(name);
#endif
}

void NvtxRanges::pop_range() {
#ifdef TUTTI_HAS_NVTX
  nvtxRangePop();
#endif
}

}  // namespace tutti::cuda
