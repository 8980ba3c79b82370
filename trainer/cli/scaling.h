#pragma once

#include "trainer/cli/commands.h"

namespace tutti {

// Each takes the place of what the job shows.
struct ScalingOptions {
  std::optional<double> gigabits;
  std::optional<double> microseconds;
  std::optional<int> ranks_per_node;
  bool json = false;
};

void scaling(Communicator& communicator, const RunArguments& arguments, const ScalingOptions& options);

}  // namespace tutti
