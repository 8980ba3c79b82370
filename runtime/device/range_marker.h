#pragma once

namespace tutti {

// A Device also derives from this if its maker's profiler can show named ranges, as Nsight Systems does with NVTX.
class RangeMarker {
 public:
  virtual ~RangeMarker() = default;

  // Ranges nest, and cover the work that is queued in them.
  virtual void push_range(const char* name) = 0;
  virtual void pop_range() = 0;
};

}  // namespace tutti
