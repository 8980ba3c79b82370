#pragma once

#include <optional>
#include <string>

// What the environment says of how this process was started.
namespace tutti {

// Empty unless the launcher has set up MPI.
std::optional<int> rank_from_launcher();

// How many copies of this process a launcher has started, or 0.
int copies_from_launcher();

// For copies that MPI has not joined, each of which would take itself for rank 0: the error, with its remedy.
std::string why_not_joined();

// One copy prints that, and all exit with 2.
[[noreturn]] void refuse_lone_copy();

// For trying several nodes on one host: TUTTI_NODES=0,0,1 numbers the node of each rank in turn, and the rest are on 0.
int simulated_node(int rank);

}  // namespace tutti
