#pragma once

#include "trainer/compile/training_plan.h"

namespace tutti {

// Rejects a plan that needs more of its device than `budget`, with what takes the room and the largest batch that fits.
void check_memory(const TrainingPlan& plan, std::size_t budget);

}  // namespace tutti
