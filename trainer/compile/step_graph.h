#pragma once

#include "trainer/compile/sync/strategy.h"

namespace tutti {

// The whole of one training or validation step.
Graph step_graph(const ResolvedRun& run, const ReplicaLayout& layout, const SyncStrategy& sync, Stage stage);

}  // namespace tutti
