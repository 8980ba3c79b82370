#pragma once

#include <filesystem>

#include "trainer/diagnostics/profile/clock_offset.h"
#include "trainer/diagnostics/profile/tracer.h"

namespace tutti {

// What one rank adds to the trace.
struct RankTrace {
  const Tracer& tracer;
  const Profile& profile;
  ClockOffset before, after;
};

// Collective. Rank 0 alone writes, in Chrome's trace event format, and holds one rank's events at a time.
void write_trace(Communicator& communicator, const RankTrace& trace, const std::filesystem::path& path);

}  // namespace tutti
