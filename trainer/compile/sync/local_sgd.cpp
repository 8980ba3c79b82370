// Local SGD: each rank steps alone, and a period ends with the mean of their parameters. With compression or an outer
// optimizer (DiLoCo), they average their change since the last mean instead, which the anchor holds.

#include "runtime/ops/averaging.h"
#include "trainer/compile/optimizer_step.h"
#include "trainer/compile/sync/strategy.h"

namespace tutti {
namespace {

class LocalSgd : public SyncStrategy {
 public:
  LocalSgd(const SyncSpec& spec, const ReplicaLayout& layout) : SyncStrategy(spec, layout) {
    if (spec.averages_change()) anchor_ = take_memory(layout.flat_bytes());
    if (spec.outer && spec.outer->momentum > 0) velocity_ = take_memory(layout.flat_bytes());
  }

  [[nodiscard]] std::optional<Place> anchor() const override { return anchor_; }

  void add_update(ReplicaGraph& graph, SparseTables& tables, Stage stage) const override {
    const ReplicaLayout& layout = graph.layout;
    add_optimizer_step(graph, tables, layout.exchange.step.sum);
    add_step_to_period(graph, stage);
    if ((!stage.starts_period() || !stage.ends_period()) && layout.place.ranks > 1) tables.extend_to_period(false);
    if (!stage.ends_period()) return;
    const bool is_plain = stage.kind == Stage::warmup || spec_.is_plain();
    tables.extend_to_ranks(false);
    graph.enter_layer(kAveraging);
    average_statistics_and_totals(graph);
    average_parameters(graph, compression_in(stage), is_plain ? std::nullopt : spec_.outer);
    if (is_plain) average_over_replicas(graph, Region::moments, graph.moment_count() * layout.moment_bytes());
    tables.average();
  }

  void list_state(const ReplicaLayout& layout, std::vector<SavedTensor>& list) const override {
    for (const StateTensor& tensor : layout.state.tensors()) {
      if (!velocity_ || tensor.place.region != Region::parameters) continue;
      list.push_back(sync_state(tensor, "outer_velocity", {Region::sync, velocity_->offset + tensor.place.offset}));
    }
    list_power_sgd_state("change_residual", 1, list);
  }

 private:
  // The step has used the gradients, so their memory carries the change.
  void average_parameters(ReplicaGraph& graph, Compression compression,
                          const std::optional<OuterOptimizer>& outer) const {
    const ReplicaLayout& layout = graph.layout;
    if (layout.flat_bytes() == 0 || (layout.place.ranks == 1 && !anchor_)) return;
    const auto whole = [&](std::optional<Place> place) {
      return place ? graph.flat(*place, layout.flat_bytes()) : kNoTensor;
    };
    const TensorId parameters = whole(Place{Region::parameters});
    const TensorId change = whole(Place{Region::gradients});
    graph.add_node(make_op<ops::ReplicaChange>(), {graph.control, parameters, whole(anchor_)}, {change});
    if (power_sgd_ && compression == Compression::powersgd) {
      power_sgd_->add_to(graph, layout.place.ranks);
    } else if (layout.place.ranks > 1) {
      graph.add_node(graph.among_members<ops::AllReduce>(compression == Compression::bf16, false), {}, {change});
    }
    ops::AdoptChange adopt;
    adopt.rate = outer.value_or(OuterOptimizer{}).rate;
    adopt.momentum = outer.value_or(OuterOptimizer{}).momentum;
    const TensorId drift = graph.fixed(layout.exchange.drift);
    graph.add_node(make_op<ops::AdoptChange>(adopt), {graph.control, change},
                   {parameters, whole(anchor_), outer ? whole(velocity_) : kNoTensor, drift});
    graph.sum_over_ranks(drift);
  }

  std::optional<Place> anchor_, velocity_;
};

}  // namespace

std::unique_ptr<SyncStrategy> make_local_sgd(const SyncSpec& spec, const ReplicaLayout& layout) {
  return std::make_unique<LocalSgd>(spec, layout);
}

}  // namespace tutti
