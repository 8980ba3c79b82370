#include "trainer/diagnostics/doctor/pace_meter.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "trainer/run/median.h"

namespace tutti::doctor {
namespace {

constexpr std::size_t kMostStretches = 1024;

template <class Items, class Measure>
double median_of(const Items& items, Measure measure) {
  std::vector<double> values(items.size());
  std::ranges::transform(items, values.begin(), measure);
  return median(std::move(values));
}

}  // namespace

void PaceMeter::Stretch::add(const Stretch& other) {
  timing += other.timing;
  load += other.load;
  iterations += other.iterations;
  samples += other.samples;
  sent_bytes += other.sent_bytes;
  faults += other.faults;
  major_faults += other.major_faults;
}

PaceMeter::PaceMeter() { stretches_.reserve(kMostStretches); }

void PaceMeter::on_iteration(const IterationReport& report) {
  if (!since_first_) {
    since_first_.emplace();
    first_compute_ = report.timing.compute;
  }
  etl_seconds_ += report.timing.etl;
  open_.add(
      {report.timing, {report.load}, 1, static_cast<double>(report.samples), static_cast<double>(report.sent_bytes)});
  if (report.averaged_score && ++open_periods_ == periods_each_) close_stretch();
}

void PaceMeter::close_stretch() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  open_.faults = static_cast<double>(usage.ru_minflt - std::exchange(faults_, usage.ru_minflt));
  open_.major_faults = static_cast<double>(usage.ru_majflt - std::exchange(major_faults_, usage.ru_majflt));
  stretches_.push_back(std::exchange(open_, {}));
  open_periods_ = 0;
  if (stretches_.size() < kMostStretches) return;
  for (std::size_t i = 0; i < kMostStretches / 2; ++i) {
    stretches_[i] = stretches_[2 * i];
    stretches_[i].add(stretches_[2 * i + 1]);
  }
  stretches_.resize(kMostStretches / 2);
  periods_each_ *= 2;
}

bool PaceMeter::has_run_for(double seconds) const {
  return !stretches_.empty() && first_compute_ + since_first_.value_or(Stopwatch()).seconds() >= seconds;
}

Pace PaceMeter::pace() const {
  if (stretches_.size() < 2) return {};
  // By time: a loader that cannot keep up has its few long waits anywhere.
  double seconds = 0;
  for (const Stretch& stretch : std::span(stretches_).subspan(1)) seconds += stretch.timing.iteration;
  std::size_t first = 1;
  for (double left = seconds / 20; (left -= stretches_[first].timing.iteration) > 0;) ++first;
  const auto steady = std::span(stretches_).subspan(first);

  Stretch all;
  for (const Stretch& stretch : steady) all.add(stretch);
  const double count = all.iterations;
  Pace pace{
      .seconds = all.timing.iteration,
      .samples = all.samples / count,
      .iteration = all.timing.iteration / count,
      .etl = all.timing.etl / count,
      .sync = all.timing.sync / count,
      .typical_sync = median_of(steady, [](const Stretch& each) { return each.timing.sync / each.iterations; }),
      .read = all.load.seconds.read / count,
      .decode = all.load.seconds.decode / count,
      .transform = all.load.seconds.transform / count,
      .sent_bytes = all.sent_bytes / count,
      .faults_per_second = median_of(steady, [](const Stretch& each) { return each.faults / each.timing.iteration; }),
      .major_faults_per_second = all.major_faults / all.timing.iteration,
      .checkpoint_pause = checkpoint_pause_};
  find_stalls(steady, pace);
  return pace;
}

// A busy machine holds up any process now and then, but not at a steady beat.
void PaceMeter::find_stalls(std::span<const Stretch> stretches, Pace& pace) {
  constexpr double kShortestStall = 0.015;
  constexpr std::size_t kLeastGaps = 3;
  const double usual = median_of(stretches, [](const Stretch& each) { return each.rest() / each.iterations; });
  std::vector<double> gaps;
  double since_last = 0;
  for (const Stretch& stretch : stretches) {
    since_last += stretch.timing.iteration;
    const double excess = stretch.rest() - usual * stretch.iterations;
    if (excess < std::max(kShortestStall, usual * stretch.iterations)) continue;
    if (pace.stalls++ > 0) gaps.push_back(since_last);
    since_last = 0;
    pace.stall_seconds += excess;
  }
  if (gaps.size() < kLeastGaps) return;
  const double period = median(gaps);
  const auto on_beat = std::ranges::count_if(gaps, [&](double gap) { return std::abs(gap - period) <= period / 4; });
  const bool lasts = period * pace.stalls >= pace.seconds / 2;
  if (lasts && 4 * on_beat >= 3 * std::ssize(gaps)) pace.stall_period = period;
}

}  // namespace tutti::doctor
