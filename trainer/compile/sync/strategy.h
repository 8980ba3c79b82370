#pragma once

#include "trainer/compile/replica_graph.h"
#include "trainer/compile/saved_tensor.h"
#include "trainer/compile/sparse_tables.h"
#include "trainer/compile/step_plan.h"
#include "trainer/compile/sync/power_sgd.h"

namespace tutti {

// How the replicas keep together: all that follows the backward pass in a step, and the state that this needs.
class SyncStrategy {
 public:
  static std::unique_ptr<SyncStrategy> choose(const SyncSpec& spec, const ReplicaLayout& layout);
  virtual ~SyncStrategy() = default;

  // Appends the optimizer's step and the averaging, as far as they fall into this stage.
  virtual void add_update(ReplicaGraph& graph, SparseTables& tables, Stage stage) const = 0;
  // Appends what a checkpoint must hold of its state.
  virtual void list_state(const ReplicaLayout& layout, std::vector<SavedTensor>& list) const = 0;
  // Where it needs a copy of the parameters before the first step.
  [[nodiscard]] virtual std::optional<Place> anchor() const { return std::nullopt; }

  // Those of its tensors that start at random.
  [[nodiscard]] std::vector<StateTensor> random_state() const {
    return power_sgd_ ? power_sgd_->factors() : std::vector<StateTensor>{};
  }
  // Of Region::sync, with the loss scale.
  [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }

 protected:
  SyncStrategy(const SyncSpec& spec, const ReplicaLayout& layout);

  Place take_memory(std::size_t bytes) { return {Region::sync, std::exchange(state_bytes_, state_bytes_ + bytes)}; }
  [[nodiscard]] Compression compression_in(Stage stage) const {
    return stage.kind == Stage::warmup ? Compression::none : spec_.compression;
  }
  static void add_step_to_period(ReplicaGraph& graph, Stage stage);
  static void average_statistics_and_totals(ReplicaGraph& graph);
  static void average_over_replicas(ReplicaGraph& graph, Region region, std::size_t bytes);
  // A residual's copies on all ranks merge into their sum times `merge_scale`.
  void list_power_sgd_state(const std::string& residual, double merge_scale, std::vector<SavedTensor>& list) const;

  SyncSpec spec_;
  std::optional<PowerSgd> power_sgd_;

 private:
  std::size_t state_bytes_;
};

// In gradient_averaging.cpp and local_sgd.cpp.
std::unique_ptr<SyncStrategy> make_gradient_averaging(const SyncSpec& spec, const ReplicaLayout& layout);
std::unique_ptr<SyncStrategy> make_local_sgd(const SyncSpec& spec, const ReplicaLayout& layout);

}  // namespace tutti
