#pragma once

#include <limits>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"

namespace tutti {

// What one rank's cores or GPU can do in a second while the other ranks do the same. NaN if there is no room to find
// out, which then makes the ranks' mean unknown too.
struct Peak {
  double flops = std::numeric_limits<double>::quiet_NaN();
  double bytes = std::numeric_limits<double>::quiet_NaN();
};

// Collective. It takes a few tenths of a second and some free memory, so it is best done before a run allocates.
Peak measure_peak(Communicator& communicator, Device& device, DType precision);

}  // namespace tutti
