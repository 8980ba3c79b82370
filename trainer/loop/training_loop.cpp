#include "trainer/loop/training_loop.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"
#include "runtime/ops/class_counts.h"

namespace tutti {
namespace {

// For structs of nothing but doubles.
template <class Sums>
void sum_over_ranks(Communicator& communicator, Sums& sums) {
  communicator.sum(&sums, sizeof(Sums) / size_of(DType::f64), DType::f64);
}

// The plain cross-entropy of a sequence's steps.
bool is_log_perplexity(const ops::LossSettings& loss, const Exchange& exchange) {
  return loss.kind == ops::LossKind::cross_entropy && loss.label_smoothing == 0 && loss.class_weights.empty() &&
         exchange.target.type.shape.size() == 2;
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
      iterations_(total_iterations(config, train.order)),
      class_counts_(steps.replica().exchange().class_counts.type.count()) {}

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
  const Stage stage = stage_of(iteration, window);
  if (iteration + 1 == window.end || steps_.replica().program(stage).communicates()) {
    agree_on_failure(communicator_, failure_);
    waits.other_ranks = watch.lap();
  }
  if (batch == nullptr) return;
  loads_[iteration % loads_.size()] = batch->seconds;
  steps_.submit(stage, control_for(iteration), *batch, waits);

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
      .load = loads_[iteration % loads_.size()],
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
          .replica_weight = replica_weight(window_of(iteration)),
          .window_step = iteration - window_of(iteration).begin};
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
    steps_.submit(Stage::validation, {.samples = batch->positions.size(), .window_step = index}, *batch, {});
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
  ValidationReport report{iterations_done, epoch, validation_.order.samples, mean_loss(totals)};
  if (config_.loss.has_accuracy() && totals.targets > 0) report.accuracy = totals.correct / totals.targets;
  if (report.loss && is_log_perplexity(config_.loss, steps_.replica().exchange()))
    report.perplexity = std::exp(*report.loss);
  report.mean_iou = mean_iou();
  unless_failed([&] {
    for (const auto& listener : listeners_) listener->on_validation(report);
  });
  return report;
}

// Over the classes that occur, as a label or as a prediction.
std::optional<double> TrainingLoop::mean_iou() {
  using Counts = ops::CountClasses;
  if (class_counts_.empty()) return std::nullopt;
  steps_.replica().download(steps_.replica().exchange().class_counts, class_counts_.data());
  communicator_.sum(class_counts_.data(), std::ssize(class_counts_), DType::f64);
  const std::size_t classes = class_counts_.size() / Counts::kRows;
  double sum = 0;
  double occurring = 0;
  for (std::size_t c = 0; c < classes; ++c) {
    const auto count = [&](Counts::Row row) { return class_counts_[row * classes + c]; };
    const double either = count(Counts::kPredicted) + count(Counts::kLabelled) - count(Counts::kCorrect);
    if (either == 0) continue;
    sum += count(Counts::kCorrect) / either;
    ++occurring;
  }
  return occurring > 0 ? std::optional(sum / occurring) : std::nullopt;
}

}  // namespace tutti
