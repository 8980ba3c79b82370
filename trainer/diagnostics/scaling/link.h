#pragma once

#include <optional>

#include "trainer/run/session.h"

namespace tutti {

// The network between nodes, as a collective finds it.
struct Link {
  double latency = 0;           // seconds for one round of a small one
  double bytes_per_second = 0;  // that a node sends while all do
  double core_share = 0;        // of one core, that moving bytes in the background takes from compute
};

// The bytes of fp32 values that one core adds to others in a second.
double measure_add_rate();

// Collective, and takes about a second. Nothing if the prepared run's ranks all lie on one node and share its memory or
// its GPUs.
std::optional<Link> measure_link(Session& run, Communicator& communicator, double add_rate);

}  // namespace tutti
