#pragma once

#include <memory>
#include <string>

#include "runtime/comm/communicator.h"
#include "runtime/cpu/placement.h"
#include "runtime/device/device.h"

namespace tutti::cpu {

// A bucket is small enough that the first leaves early, and large enough that latency does not count.
inline constexpr DeviceTraits kTraits{.bucket_bytes = std::size_t{1} << 20U};

// Starts the placement's threads. They belong to the calling thread, which alone may run the device's kernels, and
// only those of its newest device.
std::unique_ptr<Device> make_device(Communicator& communicator, const Placement& placement);

// "BLIS 0.9.0, oneDNN 2.6.3"
std::string library_versions();

}  // namespace tutti::cpu
