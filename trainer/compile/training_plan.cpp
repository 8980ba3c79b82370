#include "trainer/compile/training_plan.h"

#include <utility>

#include "runtime/comm/route.h"
#include "trainer/compile/step_graph.h"

namespace tutti {
namespace {

std::size_t bytes_used(const Graph& graph, Region region) {
  std::size_t bytes = 0;
  for (TensorId id = 0; std::cmp_less(id, graph.tensor_count()); ++id) {
    const Tensor& tensor = graph.tensor(id);
    if (tensor.place.region == region) bytes = std::max(bytes, tensor.place.offset + tensor.type.bytes());
  }
  return bytes;
}

}  // namespace

TrainingPlan::TrainingPlan(ResolvedRun resolved)
    : run(std::move(resolved)), layout(run), sync(SyncStrategy::choose(spec().sync, layout)) {
  for (const Stage stage : StepPlan(run).stages()) {
    Graph graph = step_graph(run, layout, *sync, stage, std::nullopt);
    ArenaPlan arena = plan_arena(graph);
    plain_arena_bytes = std::max(plain_arena_bytes, arena.bytes);
    // The pass counts the bytes in use, and the arena also has gaps between them. So it may have to aim lower.
    for (const double aim : {1.0, 0.9, 0.75, 0.0}) {
      if (!stage.is_training() || !run.activation_limit || arena.bytes <= *run.activation_limit) break;
      if (*run.activation_limit == 0 && aim > 0) continue;
      Graph leaner = step_graph(run, layout, *sync, stage,
                                static_cast<std::size_t>(aim * static_cast<double>(*run.activation_limit)));
      if (ArenaPlan smaller = plan_arena(leaner); smaller.bytes < arena.bytes) {
        graph = std::move(leaner);
        arena = std::move(smaller);
      }
    }
    bytes[Region::arena] = std::max(bytes[Region::arena], arena.bytes);
    bytes[Region::touched] = std::max(bytes[Region::touched], bytes_used(graph, Region::touched));
    double sent = 0;
    for (const Node& node : graph.nodes()) {
      if (!node.op->effects().collective || node.outputs.empty()) continue;
      sent += sent_bytes(transfer_of(graph, node), layout.place.ranks);
    }
    stages[stage] = {std::move(graph), std::move(arena), static_cast<std::int64_t>(sent)};
  }
  bytes[Region::parameters] = layout.flat_bytes() + (spec().ema ? layout.ema_offset() : 0);
  bytes[Region::gradients] = layout.sharers() * layout.flat_bytes();
  bytes[Region::sync] = sync->state_bytes();
  bytes[Region::moments] = layout.moment_bytes() * static_cast<std::size_t>(math::moment_count(spec().optimizer.rule));
  bytes[Region::statistics] = layout.state.statistic_bytes();
  bytes[Region::tables] = layout.state.table_bytes();
  bytes[Region::frozen] = layout.state.frozen_bytes();
  bytes[Region::table_moments] = table_moment_bytes(spec(), layout.state);
  bytes[Region::exchange] = layout.exchange.bytes;
  for (const Tensor& field : layout.exchange.fields) {
    prefetch_bytes += field.type.bytes() * spec().data.prefetch * (1 + run.validation_orders.size());
  }
  for (const auto& [field, dtype] : run.target_copies) {
    const auto values = static_cast<std::size_t>(layout.exchange.fields[field].type.count());
    prefetch_bytes += values * size_of(dtype) * spec().data.prefetch * run.validation_orders.size();
  }
}

std::size_t TrainingPlan::rank_bytes(Region region) const {
  return bytes[region] / static_cast<std::size_t>(layout.shares(region) ? layout.place.local_ranks : 1);
}

std::size_t TrainingPlan::batch_bytes() const {
  const std::size_t staging = (Exchange::kMostStepsInFlight + 1) * layout.exchange.inbound_bytes();
  return bytes[Region::exchange] + (layout.traits.is_host ? prefetch_bytes : staging);
}

std::size_t TrainingPlan::weight_bytes() const {
  return rank_bytes(Region::parameters) + rank_bytes(Region::tables) + rank_bytes(Region::statistics) +
         rank_bytes(Region::frozen);
}

std::size_t TrainingPlan::gradient_bytes() const { return rank_bytes(Region::gradients) + rank_bytes(Region::touched); }

std::size_t TrainingPlan::optimizer_bytes() const {
  return rank_bytes(Region::moments) + rank_bytes(Region::table_moments) + rank_bytes(Region::sync);
}

std::size_t TrainingPlan::device_bytes() const {
  return bytes[Region::arena] + weight_bytes() + gradient_bytes() + optimizer_bytes() + batch_bytes();
}

}  // namespace tutti
