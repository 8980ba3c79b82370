#pragma once

#include "runtime/device/device.h"
#include "runtime/device/kernel_table.h"

namespace tutti {

// An ops::ProductWithEpilogue as the device's kernels for its two parts.
KernelPointer with_separate_epilogue(Device& device, const NodeTypes& types);

}  // namespace tutti
