// As DistributedDataParallel does it: gradients accumulate over a period, and all ranks then take one step on their
// sum. Under a sharded optimizer (ZeRO stage 1), each rank gets and updates only its own part.

#include "runtime/passes/buckets.h"
#include "trainer/compile/optimizer_step.h"
#include "trainer/compile/sync/strategy.h"

namespace tutti {
namespace {

class GradientAveraging : public SyncStrategy {
 public:
  GradientAveraging(const SyncSpec& spec, const ReplicaLayout& layout) : SyncStrategy(spec, layout) {}

  void add_update(ReplicaGraph& graph, SparseTables& tables, Stage stage) const override {
    add_step_to_period(graph, stage);
    if (!stage.starts_period() || !stage.ends_period()) tables.extend_to_period(true);
    if (!stage.ends_period()) return;
    tables.extend_to_ranks(true);
    graph.enter_layer(kAveraging);
    sum_gradients(graph, compression_in(stage));
    average_statistics_and_totals(graph);
    add_optimizer_step(graph, tables, graph.layout.exchange.period.sum);
  }

  // A gradient's scale follows the size of the local batch, and so the rank count.
  void list_state(const ReplicaLayout& layout, std::vector<SavedTensor>& list) const override {
    list_power_sgd_state("gradient_residual", layout.gradient_divisor, list);
  }

 private:
  // Each bucket starts as soon as the backward pass has finished it.
  void sum_gradients(ReplicaGraph& graph, Compression compression) const {
    const ReplicaLayout& layout = graph.layout;
    if (layout.flat_bytes() == 0) return;
    if (power_sgd_ && compression == Compression::powersgd) return power_sgd_->add_to(graph, layout.place.ranks);
    if (layout.members() == 1) return;
    std::vector<Bucket> buckets;
    for (const Range values : layout.buckets) {
      const bool as_bf16 = compression == Compression::bf16;
      const bool in_background = values.begin > 0;
      const OpPointer op = layout.is_sharded ? graph.among_members<ops::ReduceScatter>(as_bf16, in_background)
                                             : graph.among_members<ops::AllReduce>(as_bf16, in_background);
      buckets.push_back({layout.own_gradient_offset() + layout.bytes(values.begin),
                         {op, {}, {graph.flat({Region::gradients}, values)}, kAveraging, {}}});
    }
    place_buckets(graph, buckets);
  }
};

}  // namespace

std::unique_ptr<SyncStrategy> make_gradient_averaging(const SyncSpec& spec, const ReplicaLayout& layout) {
  return std::make_unique<GradientAveraging>(spec, layout);
}

}  // namespace tutti
