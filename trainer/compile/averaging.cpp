#include "trainer/compile/averaging.h"

#include "runtime/ops/averaging.h"
#include "runtime/passes/buckets.h"
#include "trainer/compile/optimizer_step.h"

namespace tutti {
namespace {

constexpr const char* kAveraging = "(averaging)";

void add_mean_over_replicas(ReplicaGraph& graph, Region region, std::size_t bytes) {
  if (bytes == 0 || graph.layout.place.ranks == 1) return;
  const TensorId x = graph.flat({region}, bytes);
  graph.add_node(make_op<ops::WeighReplica>(), {graph.control}, {x});
  graph.sum_over_ranks(x);
}

void add_gradient_sum(ReplicaGraph& graph, Compression compression) {
  const ReplicaLayout& layout = graph.layout;
  if (layout.flat_bytes() == 0) return;
  if (layout.low_rank && compression == Compression::powersgd)
    return layout.low_rank->add_to(graph, layout.place.ranks);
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

// The step has used the gradients, so their memory carries the change.
void add_parameter_mean(ReplicaGraph& graph, Compression compression, const std::optional<OuterOptimizer>& outer) {
  const ReplicaLayout& layout = graph.layout;
  if (layout.flat_bytes() == 0 || (layout.place.ranks == 1 && !layout.anchor)) return;
  const auto whole = [&](std::optional<Place> place) {
    return place ? graph.flat(*place, layout.flat_bytes()) : kNoTensor;
  };
  const TensorId parameters = whole(Place{Region::parameters});
  const TensorId change = whole(Place{Region::gradients});
  graph.add_node(make_op<ops::ReplicaChange>(), {graph.control, parameters, whole(layout.anchor)}, {change});
  if (layout.low_rank && compression == Compression::powersgd) {
    layout.low_rank->add_to(graph, layout.place.ranks);
  } else if (layout.place.ranks > 1) {
    graph.add_node(graph.among_members<ops::AllReduce>(compression == Compression::bf16, false), {}, {change});
  }
  ops::AdoptChange adopt;
  adopt.rate = outer.value_or(OuterOptimizer{}).rate;
  adopt.momentum = outer.value_or(OuterOptimizer{}).momentum;
  const TensorId drift = graph.fixed(layout.exchange.drift);
  graph.add_node(make_op<ops::AdoptChange>(adopt), {graph.control, change},
                 {parameters, whole(layout.anchor), outer ? whole(layout.velocity) : kNoTensor, drift});
  graph.sum_over_ranks(drift);
}

}  // namespace

void add_averaging(ReplicaGraph& graph, SparseTables& tables, bool is_plain) {
  const ReplicaLayout& layout = graph.layout;
  const SyncSpec& sync = graph.spec.sync;
  const bool of_gradients = sync.average == Average::gradients;
  const Compression compression = is_plain ? Compression::none : sync.compression;
  graph.enter_layer(kAveraging);
  if (of_gradients) add_gradient_sum(graph, compression);
  add_mean_over_replicas(graph, Region::statistics, layout.state.statistic_bytes());
  // In shared memory, this is also where a rank learns that all gradients are complete.
  graph.sum_over_ranks(graph.fixed(layout.exchange.window_totals));
  if (of_gradients) return add_optimizer_step(graph, tables, layout.exchange.window_totals);

  add_parameter_mean(graph, compression, is_plain ? std::nullopt : sync.outer);
  if (is_plain) add_mean_over_replicas(graph, Region::moments, graph.moment_count() * layout.moment_bytes());
  tables.average();
}

}  // namespace tutti
