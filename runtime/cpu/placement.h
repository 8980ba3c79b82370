#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/comm/communicator.h"

namespace tutti::cpu {

// A list of physical cores, by their index on the node.
using Cores = std::vector<int>;

struct NodeCores {
  std::vector<Cores> of_rank;  // each local rank's affinity mask
  int allowed = 0;             // the cores that the job may use
  std::optional<double> quota;
};

struct Placement {
  std::string cpus;  // as the operating system numbers them: "0-3,8"
  int threads = 1;
  std::vector<std::string> notes;  // cores left idle or shared, with the remedy
};

// The rank's share of the cores in its mask, at least 1. A core in several masks is split between them.
int fair_threads(const NodeCores& node, int local_rank);

// `threads` is the sum over the node's ranks.
std::vector<std::string> placement_notes(const NodeCores& node, int threads);

// Under OMP_PROC_BIND the main thread starts on the first place, and the loader's and MPI's threads would inherit that.
// From this call on, new threads outside the OpenMP team get all the places.
void give_new_threads_all_places();

// Collective. OMP_NUM_THREADS overrides the fair share.
Placement find_placement(Communicator& communicator);

}  // namespace tutti::cpu
