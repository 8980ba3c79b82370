#include "trainer/run/step_trial.h"

#include <cmath>
#include <utility>

#include "io/loader/prefetcher.h"
#include "runtime/base/stopwatch.h"
#include "runtime/comm/watch.h"
#include "trainer/run/median.h"
#include "trainer/run/step_queue.h"

namespace tutti {
namespace {

// The first is not counted.
constexpr int kFewestPeriods = 4;
constexpr int kMostPeriods = 200;

double least_of_all(Communicator& communicator, double seconds) {
  constexpr double kNano = 1e-9;
  return kNano * static_cast<double>(communicator.minimum(std::llround(seconds / kNano)));
}

}  // namespace

std::vector<Stage> typical_period(const TrainingPlan& plan) {
  if (plan.stages.contains({Stage::last})) return {{Stage::first}, {Stage::last}};
  return {plan.stages.begin()->first};
}

StepTimes time_steps(Session& session, Communicator& communicator, double seconds) {
  constexpr std::size_t kPrefetched = 2;
  std::unique_ptr<io::Prefetcher> batches;
  std::unique_ptr<StepQueue> queue;
  together(communicator, [&] {
    batches = std::make_unique<io::Prefetcher>(session.data().splits()[0], kPrefetched, session.device());
    queue = std::make_unique<StepQueue>(session.replica(), session.device(), communicator.transport());
  });
  const std::vector<Stage> period = typical_period(session.plan());
  std::vector<double> steps;
  std::vector<double> ending_steps;
  std::vector<double> transfers;
  const Stopwatch clock;
  for (int tried = 0; tried < kMostPeriods; ++tried) {
    if (tried >= kFewestPeriods && !communicator.all(clock.seconds() < seconds)) break;
    report_phase(RankPhase::computing, tried + 1);
    for (std::int64_t index = 0; index < std::ssize(period); ++index) {
      const io::Batch* batch = nullptr;
      together(communicator, [&] { batch = &batches->front(); });
      queue->restart_clock();
      queue->submit(period[index],
                    {.samples = batch->positions.size(),
                     .replica_weight = 1.0 / communicator.place().ranks,
                     .period_step = index},
                    *batch, {});
      const Timing timing = queue->finish().timing;
      batches->pop();
      if (tried == 0) continue;
      const bool is_last = index + 1 == std::ssize(period);
      (is_last ? ending_steps : steps).push_back(timing.compute);
      if (!is_last) continue;
      // The last rank to arrive waits for nobody. And a real step first has the ranks agree, which takes one round.
      const Stopwatch round;
      const double sync = least_of_all(communicator, timing.sync);
      transfers.push_back(sync + least_of_all(communicator, round.seconds()));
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

PeriodChoice choose_period(Session& session, Communicator& communicator, double seconds) {
  if (communicator.place().ranks == 1) return {};
  const double share = session.spec().sync.max_share.value_or(1);
  const StepTimes times = time_steps(session, communicator, seconds);
  const std::int64_t every = shortest_period(times, share);
  return {every,
          fmt::format("sync.every: auto chose {}, to keep averaging under {:g}% of the time: a step takes {:.2f} "
                      "ms, and an average {:.2f} ms",
                      every, 100 * share, 1000 * times.step, 1000 * times.averaging())};
}

}  // namespace tutti
