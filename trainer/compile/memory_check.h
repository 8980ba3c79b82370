#pragma once

#include "trainer/compile/training_plan.h"

namespace tutti {

// Under `recompute: auto`, the plan recomputes activations if the run would not fit in the device's budget otherwise.
TrainingPlan plan_within(ResolvedRun run, std::size_t budget);

// Rejects a plan that needs more of its device than `budget`, with what takes the room and the largest batch that fits.
void check_memory(const TrainingPlan& plan, std::size_t budget);

}  // namespace tutti
