#include "trainer/diagnostics/scaling/model.h"

#include <cmath>
#include <utility>

#include "runtime/cpu/threads.h"
#include "runtime/ops/collectives.h"
#include "trainer/compile/traffic.h"

namespace tutti {
namespace {

// A large collective meets, scatters and gathers.
constexpr double kRoundsIfLarge = 3;
constexpr double kSmallBytes = 8192;

struct StepCost {
  double sync = 0;
  double link_bytes = 0;
};

// Compute is spread over the nodes by their FLOPs. A collective in the background starts when the link is free.
StepCost play_step(const RunSpec& spec, const Graph& graph, const ReplicaLayout& layout, const Cluster& cluster,
                   double compute) {
  const Link& link = cluster.link;
  const double round = layout.place.nodes > 1 ? link.latency * std::ceil(std::log2(layout.place.ranks)) : 0;
  const double flops = graph.flops();
  // The ranks agree before a step that communicates.
  const bool agrees =
      std::ranges::any_of(graph.nodes(), [](const Node& node) { return node.op->effects().collective; });
  StepCost cost{.sync = agrees ? round : 0};
  double link_backlog = 0;
  for (const Node& node : graph.nodes()) {
    if (!node.op->effects().collective) {
      const double seconds = flops > 0 ? compute * node.op->flops(graph, node) / flops : 0;
      const double taken = link.core_share / cluster.threads;
      const double hidden = taken < 1 ? std::min(link_backlog, seconds / (1 - taken)) : link_backlog;
      link_backlog -= hidden;
      cost.sync += hidden * taken;
      continue;
    }
    const double bytes = sending_of(graph, node, layout, spec.sync.shared_memory).link_bytes;
    cost.link_bytes += bytes;
    link_backlog += round * (bytes > kSmallBytes ? kRoundsIfLarge : 1) + bytes / link.bytes_per_second;
    const auto* in_place = node.as<ops::InPlaceCollective>();
    if (in_place == nullptr || !in_place->in_background) cost.sync += std::exchange(link_backlog, 0);
  }
  cost.sync += link_backlog;
  return cost;
}

}  // namespace

Cluster measure_cluster(Session& run, Communicator& communicator, const Link& assumed) {
  constexpr double kTrialSeconds = 3;
  const StepTimes times = time_steps(run, communicator, kTrialSeconds);
  const std::optional<Link> link = measure_link(run, communicator);
  const bool are_own_nodes = run.device().traits().is_host && !run.sums_by_nodes();
  Cluster cluster{times, link.value_or(assumed), link.has_value(),
                  are_own_nodes ? 1 : communicator.place().local_ranks};
  if (run.device().traits().is_host) cluster.threads = cpu::thread_count();
  return cluster;
}

Prediction predict_scaling(const TrainingPlan& plan, const Cluster& cluster, int ranks) {
  const RunSpec& spec = plan.spec();
  const int local_ranks = std::min(ranks, cluster.ranks_per_node);
  const RankPlace place{.ranks = ranks, .local_ranks = local_ranks, .nodes = ceil_div(ranks, local_ranks)};
  const DeviceTraits traits = plan.layout.traits;
  const bool shared = traits.is_host && wants_shared_memory(spec, place);
  const TrainingPlan job(plan.run.moved_to({place, traits, shared}, plan.run.local_batch()));

  StepTimes times = cluster.times;
  const std::vector<Stage> period = typical_period(job);
  const StepCost last = play_step(spec, job.stages.at(period.back()).graph, job.layout, cluster, times.ending_step);
  const StepCost other = play_step(spec, job.stages.at(period.front()).graph, job.layout, cluster, times.step);
  times.ending_transfer = last.sync;
  std::int64_t every = period.size() > 1 ? job.layout.longest_period : 1;
  if (spec.sync.max_share) every = shortest_period(times, *spec.sync.max_share);

  const auto mean = [steps = static_cast<double>(every)](double of_last, double of_other) {
    return (of_last + (steps - 1) * of_other) / steps;
  };
  const double sync = mean(last.sync, other.sync);
  return {ranks, place.nodes,
          every, mean(times.ending_step, times.step) + sync,
          sync,  mean(last.link_bytes, other.link_bytes)};
}

}  // namespace tutti
