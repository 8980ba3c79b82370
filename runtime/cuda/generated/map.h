#pragma once

#include "runtime/cuda/generated/compiler.h"

namespace tutti::cuda {

// For a node whose op is a Map.
KernelPointer prepare_map(const Compiler& compiler, const KernelRequest& request);

}  // namespace tutti::cuda
