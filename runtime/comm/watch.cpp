#include "runtime/comm/watch.h"

#include <fmt/core.h>

#include <atomic>

namespace tutti {
namespace {

constexpr std::int64_t kPhaseRoom = 256;

// One word holds both, so that another thread never pairs a phase with another's iteration.
std::atomic<std::int64_t> iteration_and_phase{0};

// Until a run file says otherwise.
std::atomic<double> timeout_seconds{600};

const char* name_of(RankPhase phase) {
  switch (phase) {
    case RankPhase::starting:
      return "starting";
    case RankPhase::reading_data:
      return "reading data";
    case RankPhase::waiting_for_batch:
      return "waiting for a batch";
    case RankPhase::computing:
      return "computing";
    case RankPhase::validating:
      return "validating";
    case RankPhase::reading_checkpoint:
      return "reading a checkpoint";
    case RankPhase::writing_checkpoint:
      return "writing a checkpoint";
    case RankPhase::saving_weights:
      return "saving weights";
    case RankPhase::finishing:
      return "finishing";
  }
  return "working";
}

}  // namespace

void report_phase(RankPhase phase, std::int64_t iteration) {
  iteration_and_phase.store(iteration * kPhaseRoom + static_cast<std::int64_t>(phase), std::memory_order_relaxed);
}

RankActivity last_reported_activity() {
  const std::int64_t both = iteration_and_phase.load(std::memory_order_relaxed);
  return {.phase = static_cast<RankPhase>(both % kPhaseRoom), .iteration = both / kPhaseRoom};
}

std::string describe(RankActivity activity) {
  if (activity.iteration == 0) return name_of(activity.phase);
  return fmt::format("{}, at iteration {}", name_of(activity.phase), activity.iteration);
}

void set_collective_timeout(double seconds) { timeout_seconds.store(seconds, std::memory_order_relaxed); }

double collective_timeout() { return timeout_seconds.load(std::memory_order_relaxed); }

}  // namespace tutti
