#pragma once

#include <optional>

// What the environment says of how this process was started.
namespace tutti {

// Empty unless the launcher has set up MPI.
std::optional<int> rank_from_launcher();

// How many copies of this process srun has started, or 0 if it has not started this one.
int tasks_from_srun();

// For copies that MPI has not joined: each would take itself for rank 0. One prints the remedy, and all exit with 2.
[[noreturn]] void refuse_lone_srun_task();

// For trying several nodes on one host: TUTTI_NODES=0,0,1 numbers the node of each rank in turn, and the rest are on 0.
int simulated_node(int rank);

}  // namespace tutti
