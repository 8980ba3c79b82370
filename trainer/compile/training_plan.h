#pragma once

#include <map>

#include "runtime/exec/program.h"
#include "trainer/compile/step_graph.h"
#include "trainer/model/model_builder.h"
#include "trainer/run/run_data.h"

namespace tutti {

// All that one rank will run and allocate, worked out without a device.
struct TrainingPlan {
  struct PlannedGraph {
    Graph graph;
    ArenaPlan arena;
    std::int64_t sent_bytes = 0;  // on a GPU
  };

  ReplicaLayout layout;
  std::int64_t first_iteration = 0;  // from 0; later if the run is resumed
  std::int64_t iterations = 0;
  std::vector<LayerSummary> layers;
  std::map<Stage, PlannedGraph> stages;  // those that the run needs
  PerRegion<std::size_t> bytes;          // all but the workspace, which depends on the device's kernels
  std::size_t prefetch_bytes = 0;        // on the host

  // The samples that the tensors have room for.
  [[nodiscard]] std::int64_t share() const { return layout.input.type.shape[0]; }

  // Shared regions count as this rank's part of them.
  [[nodiscard]] std::size_t rank_bytes(Region region) const;

  // Of the device's memory.
  [[nodiscard]] std::size_t weight_bytes() const;
  [[nodiscard]] std::size_t gradient_bytes() const;
  [[nodiscard]] std::size_t optimizer_bytes() const;
  [[nodiscard]] std::size_t batch_bytes() const;
  [[nodiscard]] std::size_t device_bytes() const;
};

// Whether the run would use shared memory if the device can work on it and there is room.
bool wants_shared_memory(const RunSpec& spec, RankPlace place);

std::int64_t total_iterations(const RunSpec& spec, const io::BatchOrder& order);

// Also fits the data's targets to the model.
TrainingPlan plan_training(const RunSpec& spec, RunData& data, const RankSetting& setting,
                           std::int64_t first_iteration = 0);

// The same plan for another place in another job, with the same share of a batch.
TrainingPlan with_setting(const RunSpec& spec, TrainingPlan plan, const RankSetting& setting);

// The same plan for another batch size.
TrainingPlan with_share(const RunSpec& spec, TrainingPlan plan, std::int64_t share);

}  // namespace tutti
