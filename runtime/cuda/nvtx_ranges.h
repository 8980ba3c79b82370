#pragma once

#include "runtime/device/range_marker.h"

namespace tutti::cuda {

// For Nsight Systems. They do nothing in a build without NVTX's header, which comes with a full toolkit.
class NvtxRanges : public RangeMarker {
 public:
  void push_range(const char* name) override;
  void pop_range() override;
};

}  // namespace tutti::cuda
