#pragma once

#include <string>
#include <vector>

namespace tutti {

// The UUIDs of the GPUs that a rank may take.
using GpuCandidates = std::vector<std::string>;

// For each of a node's ranks in turn, the first of its candidates that has the fewest ranks so far. Ranks that all see
// the same GPUs so take them by local rank; ranks that each see only their own, as under --gpus-per-task, take that.
std::vector<std::string> choose_gpus(const std::vector<GpuCandidates>& by_local_rank);

}  // namespace tutti
