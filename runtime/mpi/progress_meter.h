#pragma once

#include <cstdint>

#include "runtime/comm/watch.h"

namespace tutti {

// Tells a rank that is slow from one that is stuck. Progress is a new phase or iteration, or data read or written.
class ProgressMeter {
 public:
  // The seconds since the last progress. Call it at every tick.
  double idle_seconds(RankActivity activity, double now);

 private:
  RankActivity activity_;
  std::int64_t bytes_ = 0;
  double progressed_ = 0;
};

}  // namespace tutti
