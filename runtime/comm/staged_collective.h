#pragma once

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "runtime/device/kernel_table.h"

namespace tutti {

// A kernel for an ops::InPlaceCollective or an ops::AllGather on any device: through pinned memory and the host's
// communicator. It blocks the host.
KernelPointer staged_collective(Device& device, Communicator& communicator, const NodeTypes& types);

}  // namespace tutti
