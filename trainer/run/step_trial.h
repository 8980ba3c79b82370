#pragma once

#include "trainer/run/session.h"

namespace tutti {

// Medians over a few periods, and means over the ranks.
struct StepTimes {
  double step = 0;             // the compute of one that does not average; 0 if there is none
  double ending_step = 0;      // the compute of a period's last
  double ending_transfer = 0;  // and its sync, without the wait for slower ranks

  [[nodiscard]] double averaging() const { return ending_transfer + std::max(0.0, ending_step - step); }
};

// The first and last steps of a period after the warm-up, or its only one.
std::vector<Stage> typical_period(const TrainingPlan& plan);

// Collective. Tries such periods of a prepared run for about this long, on real batches. That
// spoils the replica.
StepTimes time_steps(Session& session, Communicator& communicator, double seconds);

// The shortest period in which averaging takes at most that share of the time.
std::int64_t shortest_period(const StepTimes& times, double max_share);

struct PeriodChoice {
  std::int64_t every = 1;
  std::string note;  // on why; empty on a single rank
};

// Collective. For `every: auto` in a prepared run, which must then be given a period.
PeriodChoice choose_period(Session& session, Communicator& communicator, double seconds);

}  // namespace tutti
