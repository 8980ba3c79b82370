#include "trainer/diagnostics/scaling/model.h"

#include "trainer/diagnostics/scaling/step_player.h"

namespace tutti {

Cluster measure_cluster(Session& run, Communicator& communicator, const Link& assumed, std::optional<StepTimes> times) {
  constexpr double kTrialSeconds = 3;
  const bool has_others = communicator.place().ranks > 1;
  if (!times || has_others) run.prepare();
  if (!times) times = time_steps(run, communicator, kTrialSeconds);
  const double add_rate = measure_add_rate();
  const std::optional<Link> link = measure_link(run, communicator, add_rate);
  const bool are_own_nodes = run.device().traits().is_host && !run.sums_by_nodes();
  return {*times, link.value_or(assumed), link.has_value(), are_own_nodes ? 1 : communicator.place().local_ranks,
          add_rate};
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
  const StepCost last = play_step(job, period.back(), cluster.link, cluster.add_rate, times.ending_step);
  const StepCost other = play_step(job, period.front(), cluster.link, cluster.add_rate, times.step);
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
