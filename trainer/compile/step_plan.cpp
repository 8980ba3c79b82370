#include "trainer/compile/step_plan.h"

#include <algorithm>
#include <cmath>

namespace tutti {

StepPlan::StepPlan(const ResolvedRun& run)
    : run_(run),
      spec_(*run.spec),
      after_warmup_(std::max(run.start.iteration, spec_.sync.warmup)),
      iterations_per_step_(spec_.sync.steps_alone() ? 1 : run.sync_every) {}

Range StepPlan::period_of(std::int64_t iteration) const {
  if (iteration < after_warmup_) return {iteration, iteration + 1};
  const std::int64_t begin = iteration - (iteration - after_warmup_) % run_.sync_every;
  return {begin, std::min(begin + run_.sync_every, run_.iterations)};
}

Stage::Kind StepPlan::kind_of(std::int64_t iteration, Range period) const {
  if (iteration < spec_.sync.warmup && !spec_.sync.is_plain()) return Stage::warmup;
  if (iteration + 1 == period.end) return iteration == period.begin ? Stage::only : Stage::last;
  return iteration == period.begin ? Stage::first : Stage::middle;
}

std::int64_t StepPlan::rows_of(Stage stage) const {
  const io::BatchOrder& order = run_.order_of(stage.is_training(), stage.set);
  if (run_.model->is_captured()) return order.local_batch(stage.is_short ? order.batches_per_epoch() - 1 : 0).size();
  if (!stage.is_short) return run_.local_batch();
  return ceil_div<std::int64_t>(order.batch(order.batches_per_epoch() - 1).size(), order.ranks);
}

// A program of its own takes time to prepare, so the last batch gets one only if that saves a hundredth of an epoch.
Stage StepPlan::sized(Stage::Kind kind, bool is_last_batch, std::size_t set) const {
  const Stage shorter{kind, true, set};
  // A sparse table's steps in one period are kept side by side, and so need one size.
  const bool keeps_rows = shorter.is_training() && run_.sync_every > 1 && run_.model->parameters().table_bytes() > 0;
  const io::BatchOrder& order = run_.order_of(shorter.is_training(), set);
  if (run_.model->is_captured()) {
    return {kind, is_last_batch && order.batch(order.batches_per_epoch() - 1).size() < order.batch(0).size(), set};
  }
  if (!is_last_batch || keeps_rows) return {kind, false, set};
  return {kind, 100 * (run_.local_batch() - rows_of(shorter)) >= run_.local_batch() * order.batches_per_epoch(), set};
}

Stage StepPlan::stage_of(std::int64_t iteration) const {
  return sized(kind_of(iteration, period_of(iteration)), (iteration + 1) % run_.order.batches_per_epoch() == 0);
}

Stage StepPlan::validation_stage(std::size_t set, std::int64_t batch) const {
  return sized(Stage::validation, batch + 1 == run_.order_of(false, set).batches_per_epoch(), set);
}

std::int64_t StepPlan::longest_period() const {
  const std::int64_t left = std::max(run_.iterations, run_.start.iteration + 1) - after_warmup_;
  return run_.is_period_open ? run_.sync_every : std::clamp<std::int64_t>(left, 0, run_.sync_every);
}

std::set<Stage> StepPlan::stages() const {
  std::set<Stage> stages;
  const auto add = [&](Stage::Kind kind, std::size_t set = 0) {
    stages.insert({sized(kind, false, set), sized(kind, true, set)});
  };
  if (after_warmup_ > run_.start.iteration) add(kind_of(0, {0, 1}));
  const std::int64_t first = spec_.sync.warmup;
  for (const std::int64_t length : {longest_period(), (run_.iterations - after_warmup_) % run_.sync_every}) {
    for (const std::int64_t step : {std::int64_t{0}, length / 2, length - 1}) {
      if (length > 0) add(kind_of(first + step, {first, first + length}));
    }
  }
  for (std::size_t set = 0; set < run_.validation_orders.size(); ++set) add(Stage::validation, set);
  return stages;
}

std::int64_t StepPlan::steps_before(std::int64_t iteration) const {
  const std::int64_t warm = std::min(iteration, after_warmup_);
  return run_.start.optimizer_step + warm - run_.start.iteration + ceil_div(iteration - warm, iterations_per_step_);
}

bool StepPlan::ends_optimizer_step(std::int64_t iteration) const {
  return iterations_per_step_ == 1 || iteration + 1 == period_of(iteration).end;
}

bool StepPlan::measures_norms(std::int64_t iteration) const {
  const Range step = iterations_per_step_ > 1 ? period_of(iteration) : Range{iteration, iteration + 1};
  const bool is_due = step.end / spec_.log.every > step.begin / spec_.log.every || step.end == run_.iterations;
  return is_due && ends_optimizer_step(iteration);
}

ops::StepControl StepPlan::control_for(std::int64_t iteration, double plateau_scale) const {
  const std::int64_t step = steps_before(iteration + 1);
  const Range local_batch = run_.order.local_batch(iteration);
  const Range period = period_of(iteration);
  const RunSteps steps{steps_before(run_.iterations), spec_.optimizer_steps(run_.order.batches_per_epoch())};
  return {.samples = local_batch.size(),
          .first_sample = local_batch.begin,
          .learning_rate = spec_.schedule.learning_rate(step - 1, steps, plateau_scale),
          .optimizer_step = static_cast<double>(step),
          .replica_weight = replica_weight(period),
          .period_step = iteration - period.begin,
          .measures = measures_norms(iteration) ? 1 : 0,
          .momentum = spec_.schedule.momentum(step - 1, steps).value_or(-1),
          .period_optimizer_steps = static_cast<double>(steps_before(period.end) - steps_before(period.begin))};
}

std::optional<std::int64_t> StepPlan::validation_due_in(Range period) const {
  if (run_.validation_orders.empty()) return std::nullopt;
  if (period.end == run_.iterations) return period.end;
  const auto epoch = static_cast<double>(run_.order.batches_per_epoch());
  const auto count_at = [&](std::int64_t done) { return std::floor(spec_.stop.validate_every.times_in(done, epoch)); };
  for (std::int64_t done = period.end; done > period.begin; --done) {
    if (count_at(done) > count_at(done - 1)) return done;
  }
  return std::nullopt;
}

// Replicas that got no sample in the period are left out of its means. Only an epoch's last batch is short, so the
// period's largest is one of its first two.
double StepPlan::replica_weight(Range period) const {
  const std::int64_t largest_batch = std::max(run_.order.batch(period.begin).size(),
                                              run_.order.batch(std::min(period.begin + 1, period.end - 1)).size());
  const std::int64_t active = std::min<std::int64_t>(run_.order.ranks, largest_batch);
  return run_.order.rank < active ? 1 / static_cast<double>(active) : 0;
}

}  // namespace tutti
