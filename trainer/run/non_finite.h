#pragma once

#include <optional>
#include <string>

#include "trainer/run/replica.h"

namespace tutti {

// Runs the forward and backward passes again on the batch that is in place, an op at a time and on this rank alone, and
// says where NaN or infinity first appears. The run cannot go on afterwards.
std::optional<std::string> find_first_non_finite(const TrainingPlan& plan, Replica& replica, bool is_short);

}  // namespace tutti
