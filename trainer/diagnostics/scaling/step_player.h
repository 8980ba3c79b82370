#pragma once

#include "trainer/compile/training_plan.h"
#include "trainer/diagnostics/scaling/link.h"

namespace tutti {

struct StepCost {
  double sync = 0;        // the seconds by which communication makes the step longer
  double link_bytes = 0;  // that a node sends
};

// Plays one rank's part in a step against the link, message by message. `compute` is spread over the ops by their
// FLOPs.
StepCost play_step(const TrainingPlan& plan, Stage stage, const Link& link, double add_rate, double compute);

}  // namespace tutti
