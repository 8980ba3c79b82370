#pragma once

#include "trainer/compile/sync/strategy.h"

namespace tutti {

// The whole of one training or validation step.
Graph step_graph(const ResolvedRun& run, const ReplicaLayout& layout, const SyncStrategy& sync, Stage stage,
                 std::optional<std::size_t> activation_limit);

}  // namespace tutti
