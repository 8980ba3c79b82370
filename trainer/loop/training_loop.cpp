#include "trainer/loop/training_loop.h"

#include <cmath>

#include "runtime/base/error.h"

namespace tutti {
namespace {

// For structs of nothing but doubles.
template <class Sums>
void sum_over_ranks(Communicator& communicator, Sums& sums) {
  communicator.sum(&sums, sizeof(Sums) / size_of(DType::f64), DType::f64);
}

}  // namespace

std::int64_t total_iterations(const RunConfig& config, const io::BatchOrder& order) {
  constexpr double kMostSamples = 0x1p62;
  const double per_unit =
      static_cast<double>(config.length_is_epochs ? order.samples : std::min(order.samples, order.batch_size));
  if (static_cast<double>(config.length) * per_unit > kMostSamples) {
    reject("{}: train asks for more than 2^62 samples; shorten the run", config.path);
  }
  return config.length * (config.length_is_epochs ? order.batches_per_epoch() : 1);
}

TrainingLoop::TrainingLoop(const RunConfig& config, Communicator& communicator, Replica& replica, Feed train,
                           Feed validation, const Listeners& listeners)
    : config_(config),
      communicator_(communicator),
      replica_(replica),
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
  iteration_watch_.lap();
  EndReport end;
  const std::int64_t epoch_length = train_.order.batches_per_epoch();
  for (Range window; window.end < iterations_;) {
    window = {window.end, std::min(window.end + config_.sync.every, iterations_)};
    run_window(window);
    const bool epoch_ended = window.end / epoch_length > window.begin / epoch_length;
    if (validation_.batches != nullptr && (epoch_ended || window.end == iterations_)) {
      end.validation = validate(window.end);
      iteration_watch_.lap();
    }
  }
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

void TrainingLoop::run_window(Range iterations) {
  for (std::int64_t iteration = iterations.begin; iteration < iterations.end; ++iteration) {
    const IterationReport report = run_iteration(iteration, iterations);
    total_timing_ += report.timing;
    total_samples_ += report.samples;
    unless_failed([&] {
      for (const auto& listener : listeners_) listener->on_iteration(report);
    });
    // Every rank has the same averaged score, so all stop here together.
    if (!std::isfinite(report.averaged_score.value_or(0))) {
      throw JobError(fmt::format("training diverged: the loss is not finite by iteration {}. Lower optimizer.lr, set "
                                 "optimizer.clip_norm, or normalise the data with mean and std",
                                 report.iteration),
                     false);
    }
  }
}

IterationReport TrainingLoop::run_iteration(std::int64_t iteration, Range window) {
  const ops::StepControl control = control_for(iteration, window);
  IterationReport report;
  report.iteration = iteration + 1;
  report.epoch = iteration / train_.order.batches_per_epoch() + 1;
  report.samples = control.samples;
  report.learning_rate = control.learning_rate;

  PhaseSeconds seconds;
  unless_failed([&] {
    const Stopwatch etl;
    replica_.upload(train_.batches->front());
    train_.batches->pop();
    report.timing.etl = etl.seconds();
    replica_.run(iteration == window.begin ? Stage::first_step : Stage::further_step, control, seconds);
    report.totals = replica_.step_totals();
  });
  if (report.iteration == window.end) {
    const Stopwatch wait_for_slowest;
    agree_on_failure(communicator_, failure_);
    seconds.sync += wait_for_slowest.seconds();
    replica_.run(Stage::window_end, control, seconds);
    report.averaged_score = mean_loss(replica_.window_totals());
  }
  report.timing.compute = seconds.compute;
  report.timing.sync = seconds.sync;
  report.timing.iteration = iteration_watch_.lap();
  return report;
}

ops::StepControl TrainingLoop::control_for(std::int64_t iteration, Range window) const {
  const std::int64_t iterations_per_step = config_.sync.average == Average::gradients ? config_.sync.every : 1;
  const std::int64_t step = iteration / iterations_per_step;
  const Range share = train_.order.share(iteration);
  return {.samples = share.size(),
          .first_sample = share.begin,
          .learning_rate = config_.schedule.learning_rate(step, ceil_div(iterations_, iterations_per_step)),
          .optimizer_step = static_cast<double>(step + 1),
          .replica_weight = replica_weight(window)};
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
  unless_failed([&] {
    PhaseSeconds untimed;
    for (std::int64_t index = 0; index < validation_.order.batches_per_epoch(); ++index) {
      const io::Batch& batch = validation_.batches->front();
      const ops::StepControl control{.samples = batch.positions.size()};
      replica_.upload(batch);
      validation_.batches->pop();
      replica_.run(Stage::validation, control, untimed);
      totals += replica_.step_totals();
    }
  });
  agree_on_failure(communicator_, failure_);
  sum_over_ranks(communicator_, totals);

  const ValidationReport report{
      iterations_done, ceil_div(iterations_done, train_.order.batches_per_epoch()), validation_.order.samples,
      mean_loss(totals), config_.loss.has_accuracy() ? std::optional(totals.correct / totals.targets) : std::nullopt};
  unless_failed([&] {
    for (const auto& listener : listeners_) listener->on_validation(report);
  });
  return report;
}

}  // namespace tutti
