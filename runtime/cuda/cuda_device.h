#pragma once

#include "runtime/exec/gpu_module.h"

namespace tutti::cuda {

// As GpuModule::open.
std::unique_ptr<Device> open_device(Communicator& communicator, const GpuAssignment& assignment,
                                    const GpuOptions& options);

}  // namespace tutti::cuda
