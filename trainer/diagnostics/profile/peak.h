#pragma once

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"

namespace tutti {

// What one rank's cores or GPU can do in a second while the other ranks do the same. 0 if there is no room to find out.
struct Peak {
  double flops = 0;
  double bytes = 0;
};

// Collective. It takes a few tenths of a second and some free memory, so it is best done before a run allocates.
Peak measure_peak(Communicator& communicator, Device& device, DType precision);

}  // namespace tutti
