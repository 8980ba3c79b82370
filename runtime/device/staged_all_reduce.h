#pragma once

#include "runtime/device/communicator.h"
#include "runtime/device/device.h"

namespace tutti {

// A kernel for ops::AllReduce on any device: through pinned memory and the host's communicator. It blocks the host.
std::unique_ptr<Kernel> staged_all_reduce(Device& device, Communicator& communicator, const TensorType& type);

}  // namespace tutti
