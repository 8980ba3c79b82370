#pragma once

#include <cstdint>
#include <vector>

// SimGrid has one thread for each rank, and its clock is that of the transfers. The rest of a rank is kept here.
namespace tutti::simulation {

struct Rank {
  double time = 0;       // up to which it has computed
  double owed_work = 0;  // the seconds of the loops over values since its last MPI call
  bool is_in_background = false;
  std::vector<double> start_times;  // of its unfinished transfers
  std::int64_t messages = 0;        // those of barriers too, but not those of MPI's other collectives
};

Rank& own_rank();

// The bytes that a core adds or copies in a second.
inline double add_rate = 0;

// Moves SimGrid's clock on to the rank's.
void catch_up();

}  // namespace tutti::simulation
