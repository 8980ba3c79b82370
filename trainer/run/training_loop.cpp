#include "trainer/run/training_loop.h"

#include <cmath>
#include <utility>

#include "io/console/console.h"
#include "runtime/base/stopwatch.h"
#include "runtime/comm/collect.h"
#include "runtime/comm/watch.h"
#include "trainer/run/non_finite.h"

namespace tutti {
namespace {

// The weights do not change meanwhile, so more would only use up the allocation.
constexpr std::int64_t kMostSkippedInARow = 100;

constexpr const char* kRemedies =
    "Lower optimizer.lr, set optimizer.clip_norm, normalise the data with mean and std, or set train.on_nan to skip";

}  // namespace

TrainingLoop::TrainingLoop(Communicator& communicator, const Parts& parts, const TrainingHooks& hooks)
    : spec_(parts.plan.spec()),
      communicator_(communicator),
      parts_(parts),
      hooks_(hooks),
      steps_(parts.steps),
      step_plan_(parts.plan.run),
      scores_(parts.plan.run, steps_.replica(), communicator),
      progress_(hooks.start.value_or(parts.plan.run.start)),
      reported_(progress_.iteration) {}

template <class Work>
void TrainingLoop::unless_failed(Work work) {
  if (failure_) return;
  try {
    work();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    check_files();
  }
}

// Comes before anything is scored or saved. A changed file also explains whatever else has gone wrong.
void TrainingLoop::check_files() {
  try {
    if (hooks_.files != nullptr) hooks_.files->check();
  } catch (const InputError&) {
    failure_ = std::current_exception();
  }
}

template <class Call>
void TrainingLoop::tell_listeners(Call call) {
  unless_failed([&] {
    for (const auto& listener : parts_.listeners) call(*listener);
  });
}

EndReport TrainingLoop::run() {
  communicator_.barrier();
  const Stopwatch since_start;
  steps_.restart_clock();
  const io::BatchOrder& order = parts_.train.order;
  const std::int64_t first_position = order.batch(progress_.iteration).begin;
  if (parts_.validation.empty()) progress_.owed_validation = 0;
  if (progress_.owed_validation > 0) {
    agreed_ = Request::save;  // so that it is never taken twice
    end_period();
  }
  while (progress_.iteration < parts_.plan.run.iterations && end_.ending == Ending::complete) {
    run_period(step_plan_.period_of(progress_.iteration));
  }
  drain();

  end_.progress = progress_;
  end_.seconds = since_start.seconds();
  end_.job_samples = order.batch(progress_.iteration - 1).end - first_position;
  Timing& mean = end_.mean_timing;
  communicator_.sum(&mean, sizeof mean / sizeof(double), DType::f64);
  for (double* seconds : {&mean.etl, &mean.compute, &mean.sync, &mean.iteration, &mean.wait}) *seconds /= order.ranks;
  return end_;
}

void TrainingLoop::run_period(Range period) {
  agreed_ = Request::go_on;
  for (std::int64_t iteration = period.begin; iteration < period.end; ++iteration) submit(iteration);
  progress_.iteration = period.end;
  progress_.optimizer_step = step_plan_.steps_before(period.end);
  if (!parts_.validation.empty()) progress_.owed_validation = step_plan_.validation_due_in(period).value_or(0);
  if (progress_.owed_validation > 0 || agreed_ != Request::go_on) end_period();
}

void TrainingLoop::end_period() {
  drain();
  bool is_best = false;
  if (progress_.owed_validation > 0) {
    const std::optional<ValidationReport> report = validate();
    if (!report) return stop();
    end_.validation = report;
    progress_.owed_validation = 0;
    track_plateau(spec_, *report, progress_.plateau);
    is_best = track_best(spec_.stop, *report, progress_);
    agree(own_request({}));
  }
  if (progress_.iteration == parts_.plan.run.iterations) return;
  if (is_out_of_patience(spec_.stop, progress_)) {
    end_.ending = Ending::early;
  } else if (agreed_ == Request::stop) {
    stop();
  } else if (agreed_ == Request::save ||
             (is_best && hooks_.checkpointer != nullptr && hooks_.checkpointer->keeps_best())) {
    save(is_best);
  }
  steps_.restart_clock();
}

void TrainingLoop::submit(std::int64_t iteration) {
  const Range period = step_plan_.period_of(iteration);
  const io::Batch* batch = nullptr;
  report_phase(RankPhase::waiting_for_batch, iteration + 1);
  Stopwatch watch;
  unless_failed([&] { batch = &parts_.train.batches->front(); });
  HostWaits waits{.batch = hand_back_seconds_ + watch.lap()};
  report_phase(RankPhase::computing, iteration + 1);
  const Stage stage = step_plan_.stage_of(iteration);
  if (const bool is_last = iteration + 1 == period.end; is_last || steps_.replica().program(stage).communicates()) {
    agree(is_last ? own_request(period) : Request::go_on);
    if (is_last && hooks_.checkpointer != nullptr) hooks_.checkpointer->continue_write();
    waits.other_ranks = watch.lap();
  }
  if (batch == nullptr) return;
  loads_[iteration % loads_.size()] = batch->seconds;
  steps_.submit(stage, step_plan_.control_for(iteration, progress_.plateau.scale), *batch, waits);

  // This wakes the loader, which may take the rank's only core at once.
  watch.lap();
  parts_.train.batches->pop();
  hand_back_seconds_ = watch.lap();
  if (steps_.full()) report_oldest();
}

void TrainingLoop::report_oldest() {
  const StepResult result = steps_.finish();
  const std::int64_t iteration = reported_++;
  const ops::StepControl control = step_plan_.control_for(iteration, progress_.plateau.scale);
  const Range period = step_plan_.period_of(iteration);
  const bool ends_period = reported_ == period.end;
  const bool ends_step = step_plan_.ends_optimizer_step(iteration);
  IterationReport report{
      .iteration = reported_,
      .epoch = ceil_div(reported_, parts_.train.order.batches_per_epoch()),
      .samples = control.samples,
      .learning_rate = control.learning_rate,
      .timing = result.timing,
      .load = loads_[iteration % loads_.size()],
      .totals = result.step,
      .averaged_score = ends_period ? mean_loss(result.period) : std::nullopt,
      .skipped = ends_step && !std::isfinite((spec_.sync.steps_alone() ? result.step : result.period).loss),
      .steps_alone = spec_.sync.steps_alone()};
  if (ends_period && spec_.losses.size() > 1) {
    for (std::size_t i = 0; i < spec_.losses.size(); ++i)
      losses_.at(i) = {spec_.losses[i].name, mean_loss(result.period_losses.at(i))};
    report.losses = std::span(losses_).first(spec_.losses.size());
  }
  add_sync_figures(report, result, period);
  const ReplicaLayout& layout = parts_.plan.layout;
  if (layout.loss_scale && ends_step && !report.skipped) {
    report.loss_scale = result.loss_scale.value();
    report.overflowed = result.loss_scale.clean_steps == 0;
  }
  if (control.measures != 0 && !report.skipped && !report.overflowed && layout.flat_bytes() > 0) {
    const int copies = layout.updates_of_each_value();
    report.gradient_norm = std::sqrt(result.norms[0] / copies);
    report.update_norm = std::sqrt(result.norms[1] / copies);
  }
  end_.mean_timing += report.timing;
  end_.rank_samples += report.samples;
  ++end_.iterations;
  if (ends_step) skipped_in_a_row_ = report.skipped ? skipped_in_a_row_ + 1 : 0;
  if (diverged_at_ > 0) return;
  tell_listeners([&](Listener& listener) { listener.on_iteration(report); });
  unless_failed([&] { check_finite(report, result); });
}

void TrainingLoop::add_sync_figures(IterationReport& report, const StepResult& result, Range period) {
  const TrainingPlan& plan = parts_.plan;
  const bool is_host = plan.layout.traits.is_host;
  report.sent_bytes =
      is_host ? result.sent_bytes : plan.stages.at(step_plan_.stage_of(report.iteration - 1)).sent_bytes;
  period_compute_ += report.timing.compute;
  if (report.iteration != period.end) return;
  last_period_compute_ = std::exchange(period_compute_, 0);
  // NCCL's kernels wait and transfer in one, so an earlier period's lead stands in for this one's.
  if (!is_host) report.timing.wait = std::max(report.timing.wait, std::min(lead_over_slowest_, report.timing.sync));
  if (spec_.sync.steps_alone() && plan.layout.place.ranks > 1 && result.drift[1] > 0) {
    report.drift = std::sqrt(result.drift[0] / result.drift[1]);
  }
}

void TrainingLoop::check_finite(const IterationReport& report, const StepResult& result) {
  const bool skips = spec_.stop.skip_non_finite;
  if (skips ? skipped_in_a_row_ < kMostSkippedInARow : std::isfinite(result.step.loss) && !report.skipped) return;
  diverged_at_ = report.iteration;
  steps_.restore_last_batch();
  const bool is_short = step_plan_.stage_of(report.iteration - 1).is_short;
  if (const auto finding = find_first_non_finite(parts_.plan, steps_.replica(), is_short)) {
    fail("training diverged: NaN or infinity at iteration {} on rank {}{}; {}. {}", report.iteration,
         parts_.train.order.rank, skips ? fmt::format(", as in the last {} steps", kMostSkippedInARow) : "", *finding,
         kRemedies);
  }
}

// Ends with all ranks' steps reported, and none of them failed.
void TrainingLoop::drain() {
  while (!steps_.empty()) report_oldest();
  check_files();
  agree();
}

// Nothing if the job is to stop first.
std::optional<ValidationReport> TrainingLoop::validate() {
  const std::int64_t iterations_done = progress_.iteration;
  report_phase(RankPhase::validating, iterations_done);
  // A period may run a little into the next epoch; the score still belongs to the one in which it was due.
  ValidationReport report{iterations_done, ceil_div(progress_.owed_validation, parts_.train.order.batches_per_epoch())};
  if (!score_set(0, report)) return std::nullopt;
  for (std::size_t set = 1; set < parts_.validation.size(); ++set) {
    ValidationReport extra;
    if (!score_set(set, extra)) return std::nullopt;
    add_extra_set(spec_.data.extra_validation[set - 1].first, extra, report);
  }
  tell_listeners([&](Listener& listener) { listener.on_validation(report); });
  if (lacks_chosen_metric(spec_.stop, report) && !std::exchange(has_lacked_metric_, true) &&
      parts_.train.order.rank == 0) {
    print_problem(
        "warning",
        fmt::format(
            "train.metric '{}' is null after iteration {}. The set has no target that "
            "counts for it, as when a class is absent, or an output is not finite. Such a validation cannot be the "
            "best, and "
            "counts neither for early stopping nor for a plateau. Choose another metric or set if it stays null",
            spec_.stop.metric.name, iterations_done));
  }
  return report;
}

// All ranks have as many batches, though some may be empty. Gives whether they got through them.
bool TrainingLoop::score_set(std::size_t set, ValidationReport& report) {
  const Feed& feed = parts_.validation[set];
  const std::int64_t tiles = feed.order.tiles;
  EachLoss totals;
  const auto add_oldest = [&] {
    const StepResult result = steps_.finish();
    for (std::size_t i = 0; i < spec_.losses.size(); ++i) totals.at(i) += result.step_losses.at(i);
  };
  bool is_left = false;
  for (std::int64_t index = 0; index < feed.order.batches_per_epoch() * tiles; ++index) {
    is_left = index % parts_.plan.run.sync_every == 0 && agree_to_leave_validation();
    if (is_left) break;
    const io::Batch* batch = nullptr;
    unless_failed([&] { batch = &feed.batches->front(); });
    if (batch == nullptr) break;
    const std::int64_t samples = batch->positions.size();
    steps_.submit(
        step_plan_.validation_stage(set, index / tiles),
        {.samples = samples, .first_sample = feed.order.local_batch(index / tiles).begin, .period_step = index}, *batch,
        {});
    if (scores_.reads_steps()) {
      add_oldest();
      unless_failed([&] { scores_.read_step(*batch, (index + 1) % tiles == 0); });
    }
    feed.batches->pop();
    if (steps_.full()) add_oldest();
  }
  while (!steps_.empty()) add_oldest();
  check_files();
  agree();
  if (is_left) return false;
  report.samples = feed.order.samples;
  scores_.score(totals, report);
  return true;
}

bool TrainingLoop::agree_to_leave_validation() {
  if (hooks_.checkpointer == nullptr) return false;
  const Request own = own_request({});
  // A time limit lets every job get something done.
  const bool is_first_work = end_.iterations == 0;
  agree(is_first_work && !has_stop_signal() ? Request::go_on : own);
  hooks_.checkpointer->continue_write();
  return agreed_ == Request::stop;
}

// The metrics reach the disk first, so that a resumed run leaves no gap in them.
void TrainingLoop::save(bool is_best) {
  const Stopwatch pause;
  tell_listeners([](Listener& listener) { listener.flush(); });
  agree();
  hooks_.checkpointer->save_in_background(progress_);
  tell_listeners([&](Listener& listener) { listener.on_checkpoint({progress_.iteration, is_best, pause.seconds()}); });
}

void TrainingLoop::stop() {
  end_.ending = Ending::interrupted;
  end_.stop_reason = first_text(communicator_, stop_reason_ != nullptr ? stop_reason_ : "");
}

// For the end of this period, or with an empty one, for now.
TrainingLoop::Request TrainingLoop::own_request(Range period) {
  if (hooks_.files != nullptr) unless_failed([&] { hooks_.files->check_if_due(); });
  if (hooks_.is_enough && hooks_.is_enough()) stop_reason_ = "the end of a trial";
  if (hooks_.checkpointer == nullptr) return stop_reason_ != nullptr ? Request::stop : Request::go_on;
  const bool is_due = hooks_.checkpointer->is_due(period);
  if (stop_reason_ == nullptr) stop_reason_ = hooks_.checkpointer->stop_reason();
  return stop_reason_ != nullptr ? Request::stop : (is_due ? Request::save : Request::go_on);
}

void TrainingLoop::agree(Request own) {
  if (diverged_at_ > 0) own = Request::diverged;
  const auto [request, slowest] = Agreement{failure_ ? Request::fail : own, last_period_compute_}.among(communicator_);
  lead_over_slowest_ = slowest - last_period_compute_;
  agreed_ = std::min(agreed_, request);
  if (request > Request::diverged) return;
  // No rank found the op at fault, which one that has failed would name.
  if (request == Request::diverged && diverged_at_ > 0) {
    unless_failed([&] {
      fail("training diverged: NaN or infinity at iteration {}, in the sum of the losses or gradients. {}",
           diverged_at_, kRemedies);
    });
  }
  agree_on_failure(communicator_, failure_);
}

}  // namespace tutti
