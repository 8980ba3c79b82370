#pragma once

#include <span>

#include "runtime/comm/communicator.h"

namespace tutti {

// What to add to this rank's steady_seconds() to get rank 0's.
struct ClockOffset {
  double seconds = 0;
  double error = 0;  // at most
  double at = 0;     // when it was measured, by this rank's clock
};

// When a rank went into a barrier and came out, by its own clock.
struct BarrierVisit {
  double entered, left;
};

// No rank leaves a barrier before the other has entered it, so each visit bounds the offset from both sides.
ClockOffset offset_from(std::span<const BarrierVisit> own, std::span<const BarrierVisit> first_rank);

// Collective.
ClockOffset measure_clock_offset(Communicator& communicator);

// A time of this rank's on rank 0's clock. Hosts' clocks also run at slightly different rates, hence two offsets.
double aligned(double seconds, const ClockOffset& earlier, const ClockOffset& later);

}  // namespace tutti
