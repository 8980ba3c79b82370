#include "trainer/run/metrics/metric.h"

#include <algorithm>
#include <cmath>

namespace tutti {

void MeanMetric::add(const ComparedBatch& batch) {
  const std::int64_t length = sums_per_sample();
  const bool keeps_all = !batch.wholes.empty() && needs_whole_samples();
  for (std::int64_t row = 0; row < batch.samples; ++row) {
    const std::int64_t first = (keeps_all ? batch.wholes[row] : row) * length;
    open_sums_.resize(std::max(std::ssize(open_sums_), first + length));
    add_tile(batch, row, &open_sums_[first]);
    if (!keeps_all && batch.is_last_tile) count_sample(&open_sums_[first]);
  }
  if (!keeps_all && batch.is_last_tile) open_sums_.clear();
}

void MeanMetric::count(std::size_t name, double numerator, double denominator) {
  totals_.resize(2 * names_.size());
  totals_[2 * name] += numerator;
  totals_[2 * name + 1] += denominator;
}

std::vector<double> MeanMetric::finish(Communicator& communicator) {
  open_sums_.resize(communicator.maximum(std::ssize(open_sums_)));
  if (!open_sums_.empty()) communicator.sum(open_sums_.data(), std::ssize(open_sums_), DType::f64);
  const RankPlace place = communicator.place();
  const Range own = share_of(std::ssize(open_sums_) / sums_per_sample(), place.rank, place.ranks);
  for (std::int64_t sample = own.begin; sample < own.end; ++sample)
    count_sample(&open_sums_[sample * sums_per_sample()]);
  open_sums_.clear();

  totals_.resize(2 * names_.size());
  communicator.sum(totals_.data(), std::ssize(totals_), DType::f64);
  std::vector<double> means(names_.size());
  for (std::size_t i = 0; i < means.size(); ++i)
    means[i] = totals_[2 * i + 1] > 0 ? totals_[2 * i] / totals_[2 * i + 1] : NAN;
  totals_.clear();
  return means;
}

void MetricSetting::reject_shapes(const char* need) const {
  reject("{} needs {}, but the output '{}' has samples of shape {}, and {} of shape {}", spec.label, need,
         output().name, to_string(output().sample), resolved.target.key, to_string(resolved.target_shape));
}

std::vector<std::unique_ptr<Metric>> make_metrics(const ResolvedRun& run) {
  std::vector<std::unique_ptr<Metric>> metrics;
  for (const ResolvedMetric& resolved : run.metrics) {
    const MetricSetting setting{run, run.spec->metrics[metrics.size()], resolved};
    metrics.push_back(setting.spec.is_error() ? make_error_metric(setting) : make_class_metric(setting));
  }
  return metrics;
}

}  // namespace tutti
