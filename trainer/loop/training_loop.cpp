#include "trainer/loop/training_loop.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"

namespace tutti {
namespace {

// For structs of nothing but doubles.
template <class Sums>
void sum_over_ranks(Communicator& communicator, Sums& sums) {
  communicator.sum(&sums, sizeof(Sums) / size_of(DType::f64), DType::f64);
}

}  // namespace

TrainingLoop::TrainingLoop(const RunConfig& config, Communicator& communicator, StepQueue& steps, Feed train,
                           Feed validation, const Listeners& listeners)
    : config_(config),
      communicator_(communicator),
      steps_(steps),
      train_(train),
      validation_(validation),
      listeners_(listeners),
      iterations_(total_iterations(config, train.order)) {}

template <class Work>
void TrainingLoop::unless_failed(Work work) {
  if (failure_) return;
  try {
    work();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

EndReport TrainingLoop::run() {
  communicator_.barrier();
  const Stopwatch since_start;
  steps_.restart_clock();
  EndReport end;
  const std::int64_t epoch_length = train_.order.batches_per_epoch();
  for (Range window; window.end < iterations_;) {
    window = window_of(window.end);
    for (std::int64_t iteration = window.begin; iteration < window.end; ++iteration) submit(iteration);
    const bool epoch_ended = window.end / epoch_length > window.begin / epoch_length;
    if (validation_.batches != nullptr && (epoch_ended || window.end == iterations_)) {
      while (!steps_.empty()) report_oldest();
      end.validation = validate(window.end);
      steps_.restart_clock();
    }
  }
  while (!steps_.empty()) report_oldest();
  agree_on_failure(communicator_, failure_);

  end.iterations = iterations_;
  end.seconds = since_start.seconds();
  end.rank_samples = total_samples_;
  end.job_samples = train_.order.batch(iterations_ - 1).end;
  const double part = 1.0 / train_.order.ranks;
  end.mean_timing = {part * total_timing_.etl, part * total_timing_.compute, part * total_timing_.sync,
                     part * total_timing_.iteration};
  sum_over_ranks(communicator_, end.mean_timing);
  return end;
}

void TrainingLoop::submit(std::int64_t iteration) {
  const Range window = window_of(iteration);
  const io::Batch* batch = nullptr;
  Stopwatch watch;
  unless_failed([&] { batch = &train_.batches->front(); });
  HostWaits waits{.batch = hand_back_seconds_ + watch.lap()};
  if (iteration + 1 == window.end) {
    agree_on_failure(communicator_, failure_);
    waits.other_ranks = watch.lap();
  }
  if (batch == nullptr) return;
  steps_.submit(stage_of(iteration, window), control_for(iteration), *batch, waits);

  // This wakes the loader, which may take the rank's only core at once.
  watch.lap();
  train_.batches->pop();
  hand_back_seconds_ = watch.lap();
  if (steps_.full()) report_oldest();
}

void TrainingLoop::report_oldest() {
  const StepResult result = steps_.finish();
  const std::int64_t iteration = reported_++;
  const ops::StepControl control = control_for(iteration);
  const IterationReport report{
      .iteration = reported_,
      .epoch = ceil_div(reported_, train_.order.batches_per_epoch()),
      .samples = control.samples,
      .learning_rate = control.learning_rate,
      .timing = result.timing,
      .totals = result.step,
      .averaged_score = reported_ == window_of(iteration).end ? mean_loss(result.window) : std::nullopt};
  total_timing_ += report.timing;
  total_samples_ += report.samples;
  unless_failed([&] {
    for (const auto& listener : listeners_) listener->on_iteration(report);
    if (!std::isfinite(report.averaged_score.value_or(0))) {
      fail(
          "training diverged: the loss is not finite by iteration {}. Lower optimizer.lr, set optimizer.clip_norm, or "
          "normalise the data with mean and std",
          report.iteration);
    }
  });
}

Range TrainingLoop::window_of(std::int64_t iteration) const {
  const std::int64_t begin = iteration - iteration % config_.sync.every;
  return {begin, std::min(begin + config_.sync.every, iterations_)};
}

ops::StepControl TrainingLoop::control_for(std::int64_t iteration) const {
  const std::int64_t iterations_per_step = config_.sync.average == Average::gradients ? config_.sync.every : 1;
  const std::int64_t step = iteration / iterations_per_step;
  const Range share = train_.order.share(iteration);
  return {.samples = share.size(),
          .first_sample = share.begin,
          .learning_rate = config_.schedule.learning_rate(step, ceil_div(iterations_, iterations_per_step)),
          .optimizer_step = static_cast<double>(step + 1),
          .replica_weight = replica_weight(window_of(iteration))};
}

// Replicas that got no sample in the window are left out of its means. Only an epoch's last batch is short, so the
// window's largest is one of its first two.
double TrainingLoop::replica_weight(Range window) const {
  const io::BatchOrder& order = train_.order;
  const std::int64_t largest_batch =
      std::max(order.batch(window.begin).size(), order.batch(std::min(window.begin + 1, window.end - 1)).size());
  const std::int64_t active = std::min<std::int64_t>(order.ranks, largest_batch);
  return order.rank < active ? 1 / static_cast<double>(active) : 0;
}

ValidationReport TrainingLoop::validate(std::int64_t iterations_done) {
  ops::LossTotals totals;
  for (std::int64_t index = 0; index < validation_.order.batches_per_epoch(); ++index) {
    const io::Batch* batch = nullptr;
    unless_failed([&] { batch = &validation_.batches->front(); });
    if (batch == nullptr) break;
    steps_.submit(Stage::validation, {.samples = batch->positions.size()}, *batch, {});
    validation_.batches->pop();
    if (steps_.full()) totals += steps_.finish().step;
  }
  while (!steps_.empty()) totals += steps_.finish().step;
  agree_on_failure(communicator_, failure_);
  sum_over_ranks(communicator_, totals);

  // A window may run a little into the next epoch; the score still belongs to the one that ended.
  const std::int64_t epoch_length = train_.order.batches_per_epoch();
  const std::int64_t epoch =
      iterations_done == iterations_ ? ceil_div(iterations_done, epoch_length) : iterations_done / epoch_length;
  const ValidationReport report{
      iterations_done, epoch, validation_.order.samples, mean_loss(totals),
      config_.loss.has_accuracy() ? std::optional(totals.correct / totals.targets) : std::nullopt};
  unless_failed([&] {
    for (const auto& listener : listeners_) listener->on_validation(report);
  });
  return report;
}

}  // namespace tutti
