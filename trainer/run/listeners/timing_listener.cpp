#include "trainer/run/listeners/timing_listener.h"

#include <utility>

namespace tutti {

TimingListener::TimingListener(Console& console, int rank, int ranks, std::int64_t every)
    : console_(console), rank_(rank), every_(every) {
  constexpr int kFewRanks = 16;
  constexpr std::int64_t kLinesOfAllRanks = 1 << 13;
  if (rank > 0 && ranks > kFewRanks) lines_ = Cadence::thinning(kLinesOfAllRanks / ranks);
}

void TimingListener::on_iteration(const IterationReport& report) {
  sums_.iteration = report.iteration;
  sums_.samples += report.samples;
  sums_.timing += report.timing;
  sums_.totals += report.totals;
  ++summed_;
  if (report.skipped && (report.steps_alone || !lines_.thins_out())) {
    console_.print(
        Line().add("[rank {}] skipped the step at iteration {}: NaN or infinity", rank_, report.iteration).view());
  }
  if (report.iteration % every_ != 0 || !lines_.is_due(report.iteration / every_)) return;
  print(std::exchange(summed_, 0));
  sums_ = {};
}

void TimingListener::on_end(const EndReport& report) {
  // A short run would otherwise show no times at all.
  if (summed_ > 0 && summed_ == report.iterations) print(summed_);
}

void TimingListener::print(std::int64_t iterations) const {
  const Timing& timing = sums_.timing;
  const double to_mean_ms = 1000 / static_cast<double>(iterations);
  Line line;
  line.add("[rank {}] ETL: {:.2f} ms; iteration {}; iteration time: {:.2f} ms; ", rank_, timing.etl * to_mean_ms,
           sums_.iteration, timing.iteration * to_mean_ms);
  line.add("samples/sec: {:.1f}; batches/sec: {:.1f}; ", static_cast<double>(sums_.samples) / timing.iteration,
           static_cast<double>(iterations) / timing.iteration);
  line.add("compute: {:.2f} ms; sync: {:.2f} ms; ", timing.compute * to_mean_ms, timing.sync * to_mean_ms);
  const std::optional<double> score = mean_loss(sums_.totals);
  console_.print((score ? line.add("score: {:.4f}", *score) : line.add("score: none")).view());
}

}  // namespace tutti
