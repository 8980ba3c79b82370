#pragma once

#include <map>

#include "runtime/exec/program.h"
#include "trainer/compile/sync/strategy.h"

namespace tutti {

// All that one rank will run and allocate, worked out without a device.
struct TrainingPlan {
  struct PlannedGraph {
    Graph graph;
    ArenaPlan arena;
    std::int64_t sent_bytes = 0;  // on a GPU
  };

  explicit TrainingPlan(ResolvedRun resolved);

  ResolvedRun run;
  ReplicaLayout layout;
  std::shared_ptr<const SyncStrategy> sync;
  std::map<Stage, PlannedGraph> stages;  // those that the run needs
  PerRegion<std::size_t> bytes;          // all but the workspace, which depends on the device's kernels
  std::size_t prefetch_bytes = 0;        // on the host
  std::size_t plain_arena_bytes = 0;     // what the arena would take without recomputation

  [[nodiscard]] const RunSpec& spec() const { return *run.spec; }
  // A training step on a full batch that starts a period.
  [[nodiscard]] const Graph& first_graph() const { return stages.begin()->second.graph; }

  // Shared regions count as this rank's part of them.
  [[nodiscard]] std::size_t rank_bytes(Region region) const;

  // Of the device's memory.
  [[nodiscard]] std::size_t weight_bytes() const;
  [[nodiscard]] std::size_t gradient_bytes() const;
  [[nodiscard]] std::size_t optimizer_bytes() const;
  [[nodiscard]] std::size_t batch_bytes() const;
  [[nodiscard]] std::size_t device_bytes() const;
};

}  // namespace tutti
