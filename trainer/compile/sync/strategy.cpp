#include "trainer/compile/sync/strategy.h"

#include "runtime/ops/elementwise.h"

namespace tutti {

std::unique_ptr<SyncStrategy> SyncStrategy::choose(const SyncSpec& spec, const ReplicaLayout& layout) {
  return (spec.steps_alone() ? make_local_sgd : make_gradient_averaging)(spec, layout);
}

SyncStrategy::SyncStrategy(const SyncSpec& spec, const ReplicaLayout& layout)
    : spec_(spec), state_bytes_(layout.loss_scale ? kAlignment : 0) {
  if (spec.compression != Compression::powersgd) return;
  take_memory(power_sgd_.emplace(layout.state, spec.factor_rank, take_memory(0)).state_bytes());
}

void SyncStrategy::add_step_to_period(ReplicaGraph& graph, Stage stage) {
  const Exchange& exchange = graph.layout.exchange;
  graph.add_node(make_op<ops::Sum>(), {graph.fixed(exchange.step.all)}, {graph.fixed(exchange.period.all)})
      .accumulates[0] = !stage.starts_period();
}

void SyncStrategy::average_over_replicas(ReplicaGraph& graph, Region region, std::size_t bytes) {
  if (bytes == 0 || graph.layout.place.ranks == 1) return;
  const TensorId x = graph.flat({region}, bytes);
  graph.add_node(make_op<ops::WeighReplica>(), {graph.control}, {x});
  graph.sum_over_ranks(x);
}

// In shared memory, the sum of the totals is also where a rank learns that all gradients are complete.
void SyncStrategy::average_statistics_and_totals(ReplicaGraph& graph) {
  average_over_replicas(graph, Region::statistics, graph.layout.state.statistic_bytes());
  graph.sum_over_ranks(graph.fixed(graph.layout.exchange.period.all));
}

void SyncStrategy::list_power_sgd_state(const std::string& residual, double merge_scale,
                                        std::vector<SavedTensor>& list) const {
  if (!power_sgd_) return;
  for (const StateTensor& factor : power_sgd_->factors()) {
    list.push_back(sync_state(factor, fmt::format("factor_{}", spec_.factor_rank), factor.place));
  }
  for (const StateTensor& tensor : power_sgd_->residuals()) {
    list.emplace_back(sync_state(tensor, residual, tensor.place)).merge_scale = merge_scale;
  }
}

}  // namespace tutti
