#pragma once

#include <optional>

#include "trainer/run/session.h"

namespace tutti {

// The network between nodes, as a collective finds it.
struct Link {
  double latency = 0;           // seconds for one round of a small one
  double bytes_per_second = 0;  // that a node sends while all do
  double core_share = 0;        // of one core, that a transfer in the background takes from compute
};

// Collective, and takes about a second. Nothing if the prepared run's ranks all lie on one node and share its memory or
// its GPUs.
std::optional<Link> measure_link(Session& run, Communicator& communicator);

}  // namespace tutti
