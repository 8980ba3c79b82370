#include "runtime/cuda/libraries.h"

namespace tutti::cuda {

KernelPointer prepare_recurrent(Libraries& /*libraries*/, const KernelRequest& /*request*/) { return nullptr; }

}  // namespace tutti::cuda
