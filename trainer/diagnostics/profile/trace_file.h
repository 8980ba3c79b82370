#pragma once

#include <filesystem>
#include <span>

#include "runtime/comm/communicator.h"
#include "trainer/diagnostics/profile/tracer.h"

// The traces of all ranks as one file, on one clock.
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

// What one rank adds to the trace.
struct RankTrace {
  const Tracer& tracer;
  const Profile& profile;
  ClockOffset before, after;
};

// Collective. Rank 0 alone writes, in Chrome's trace event format, and holds one rank's events at a time.
void write_trace(Communicator& communicator, const RankTrace& trace, const std::filesystem::path& path);

}  // namespace tutti
