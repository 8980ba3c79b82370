#include "trainer/run/metrics/metric.h"

#include <cmath>

namespace tutti {

void MeanMetric::count(std::size_t name, double numerator, double denominator) {
  sums_.resize(2 * names_.size());
  sums_[2 * name] += numerator;
  sums_[2 * name + 1] += denominator;
}

std::vector<double> MeanMetric::finish(Communicator& communicator) {
  sums_.resize(2 * names_.size());
  communicator.sum(sums_.data(), std::ssize(sums_), DType::f64);
  std::vector<double> means(names_.size());
  for (std::size_t i = 0; i < means.size(); ++i)
    means[i] = sums_[2 * i + 1] > 0 ? sums_[2 * i] / sums_[2 * i + 1] : NAN;
  sums_.clear();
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
