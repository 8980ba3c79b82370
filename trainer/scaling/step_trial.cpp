#include "trainer/scaling/step_trial.h"

#include <cmath>

#include "io/data/prefetcher.h"
#include "runtime/base/stopwatch.h"
#include "runtime/device/watch.h"
#include "trainer/scaling/median.h"
#include "trainer/step/step_queue.h"

namespace tutti {
namespace {

// The first is not counted.
constexpr int kFewestWindows = 4;
constexpr int kMostWindows = 200;

}  // namespace

std::vector<Stage> typical_window(const TrainingPlan& plan) {
  if (plan.stages.contains(Stage::last)) return {Stage::first, Stage::last};
  return {plan.stages.begin()->first};
}

StepTimes time_steps(TrainingRun& run, Communicator& communicator, double seconds) {
  constexpr std::size_t kPrefetched = 2;
  std::optional<io::Prefetcher> batches;
  std::optional<StepQueue> queue;
  together(communicator, [&] {
    batches.emplace(run.data().splits()[0], kPrefetched, run.device());
    queue.emplace(run.replica(), run.device(), communicator.transport());
  });
  const std::vector<Stage> window = typical_window(run.plan());
  std::vector<double> steps, ending_steps, transfers;
  const Stopwatch clock;
  for (int tried = 0; tried < kMostWindows; ++tried) {
    if (tried >= kFewestWindows && communicator.minimum(clock.seconds() < seconds ? 1 : 0) == 0) break;
    report_phase(RankPhase::computing, tried + 1);
    for (std::int64_t index = 0; index < std::ssize(window); ++index) {
      const io::Batch* batch = nullptr;
      together(communicator, [&] { batch = &batches->front(); });
      queue->restart_clock();
      queue->submit(window[index],
                    {.samples = batch->positions.size(),
                     .replica_weight = 1.0 / communicator.place().ranks,
                     .window_step = index},
                    *batch, {});
      const Timing timing = queue->finish().timing;
      batches->pop();
      if (tried == 0) continue;
      const bool is_last = index + 1 == std::ssize(window);
      (is_last ? ending_steps : steps).push_back(timing.compute);
      if (is_last) transfers.push_back(timing.sync - timing.wait);
    }
  }
  const double share = 1.0 / communicator.place().ranks;
  StepTimes times{share * median(steps), share * median(ending_steps), share * median(transfers)};
  communicator.sum(&times, sizeof times / sizeof(double), DType::f64);
  return times;
}

std::int64_t shortest_period(const StepTimes& times, double max_share) {
  const double steps = times.averaging() * (1 - max_share) / (max_share * times.step);
  return steps < kLargestCount ? std::max<std::int64_t>(1, std::llround(std::ceil(steps))) : kLargestCount;
}

}  // namespace tutti
