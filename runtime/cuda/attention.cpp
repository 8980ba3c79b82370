#include "runtime/cuda/libraries.h"

namespace tutti::cuda {

KernelPointer prepare_attention(Libraries& /*libraries*/, const KernelRequest& /*request*/) { return nullptr; }

}  // namespace tutti::cuda
