#include "trainer/run/listeners/timing_listener.h"

#include <utility>

namespace tutti {

void TimingListener::on_iteration(const IterationReport& report) {
  sums_.iteration = report.iteration;
  sums_.samples += report.samples;
  sums_.timing += report.timing;
  sums_.totals += report.totals;
  ++summed_;
  if (report.skipped) {
    console_.print(
        Line().add("[rank {}] skipped the step at iteration {}: NaN or infinity", rank_, report.iteration).view());
  }
  if (report.iteration % every_ != 0) return;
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
