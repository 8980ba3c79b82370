#pragma once

#include <map>

#include "runtime/plan/program.h"
#include "trainer/model/model_builder.h"
#include "trainer/step/run_data.h"
#include "trainer/step/step_graph.h"

namespace tutti {

enum class Stage : std::uint8_t { first_step, further_step, window_end, validation };

// All that one rank will run and allocate, worked out without a device.
struct TrainingPlan {
  struct PlannedGraph {
    Graph graph;
    ArenaPlan arena;
  };

  ReplicaLayout layout;
  std::vector<LayerSummary> layers;
  std::map<Stage, PlannedGraph> stages;  // those that the run needs
  PerRegion<std::size_t> bytes;          // all but the workspace, which depends on the device's kernels
  std::size_t prefetch_bytes = 0;

  // Shared regions count as this rank's part of them.
  [[nodiscard]] std::size_t rank_bytes(Region region) const;
  [[nodiscard]] std::size_t total_rank_bytes() const;
};

// Whether the run would use shared memory if the device can work on it and there is room.
bool wants_shared_memory(const RunConfig& config, RankPlace place);

// Also fits the data's targets to the model.
TrainingPlan plan_training(const RunConfig& config, RunData& data, RankPlace place, bool shared);

// Rejects a plan that needs more than `budget`.
void check_fits(const TrainingPlan& plan, std::size_t budget);

}  // namespace tutti
