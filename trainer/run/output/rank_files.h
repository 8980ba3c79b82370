#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/comm/communicator.h"

// Each rank writes and reads its own file of a checkpoint. Only rank 0 must see the output folder, so it stands in for
// those that do not.
namespace tutti {

// Collective. The ranks but the first that find nothing under the path that they give.
std::vector<int> ranks_that_miss(Communicator& communicator, const std::filesystem::path& path);

// Collective. Verifies the file of each of this job's ranks, and says what is wrong with one. Empty if all are whole.
std::string find_damaged_rank_file(Communicator& communicator, const std::filesystem::path& rank_folder);

}  // namespace tutti
