#include "trainer/run/step_plan.h"

namespace tutti {

Range StepPlan::window_of(std::int64_t iteration) const {
  if (iteration < after_warmup_) return {iteration, iteration + 1};
  const std::int64_t begin = iteration - (iteration - after_warmup_) % spec_.sync.every;
  return {begin, std::min(begin + spec_.sync.every, iterations_)};
}

std::int64_t StepPlan::steps_before(std::int64_t iteration) const {
  const std::int64_t iterations_per_step = spec_.sync.average == Average::gradients ? spec_.sync.every : 1;
  const std::int64_t warm = std::min(iteration, after_warmup_);
  return start_.optimizer_step + warm - start_.iteration + ceil_div(iteration - warm, iterations_per_step);
}

bool StepPlan::measures_norms(std::int64_t iteration) const {
  const Range step = spec_.sync.average == Average::gradients ? window_of(iteration) : Range{iteration, iteration + 1};
  const bool is_due = step.end / spec_.log.every > step.begin / spec_.log.every || step.end == iterations_;
  return is_due && iteration + 1 == step.end;
}

ops::StepControl StepPlan::control_for(std::int64_t iteration) const {
  const std::int64_t step = steps_before(iteration + 1);
  const Range share = order_.share(iteration);
  const Range window = window_of(iteration);
  return {.samples = share.size(),
          .first_sample = share.begin,
          .learning_rate = spec_.schedule.learning_rate(
              step - 1, {steps_before(iterations_), spec_.optimizer_steps(order_.batches_per_epoch())}),
          .optimizer_step = static_cast<double>(step),
          .replica_weight = replica_weight(window),
          .window_step = iteration - window.begin,
          .measures = measures_norms(iteration) ? 1 : 0};
}

// Replicas that got no sample in the window are left out of its means. Only an epoch's last batch is short, so the
// window's largest is one of its first two.
double StepPlan::replica_weight(Range window) const {
  const std::int64_t largest_batch =
      std::max(order_.batch(window.begin).size(), order_.batch(std::min(window.begin + 1, window.end - 1)).size());
  const std::int64_t active = std::min<std::int64_t>(order_.ranks, largest_batch);
  return order_.rank < active ? 1 / static_cast<double>(active) : 0;
}

}  // namespace tutti
