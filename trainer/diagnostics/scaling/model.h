#pragma once

#include "trainer/diagnostics/scaling/link.h"
#include "trainer/run/step_trial.h"

namespace tutti {

struct Prediction {
  int ranks = 1;
  int nodes = 1;
  std::int64_t every = 1;        // under `auto`, what it would choose
  double iteration_seconds = 0;  // the mean over `every` iterations
  double sync_seconds = 0;       // of that
  double link_bytes = 0;         // that a node sends in an iteration

  // Against as many ranks that never average.
  [[nodiscard]] double efficiency() const { return 1 - sync_seconds / iteration_seconds; }
};

// What does not change with the size of a job.
struct Cluster {
  StepTimes times;
  Link link;
  bool link_is_measured = false;
  int ranks_per_node = 1;
  double add_rate = 0;  // of a core, in bytes a second
};

// Collective. Measures the times unless they are given, which spoils the replica. The link is `assumed` unless it can
// be measured.
Cluster measure_cluster(Session& run, Communicator& communicator, const Link& assumed, std::optional<StepTimes> times);

// Plays the planned steps of a job of `ranks` against the link, each rank with the plan's local batch. It knows
// nothing of slow ranks, of waiting for data, or of a network that others use too.
Prediction predict_scaling(const TrainingPlan& plan, const Cluster& cluster, int ranks);

}  // namespace tutti
