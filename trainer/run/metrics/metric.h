#pragma once

#include <memory>
#include <span>

#include "trainer/compile/resolved_run.h"

namespace tutti {

// One rank's real samples of a batch, row-major, as the model and its loss see them.
struct ComparedBatch {
  std::int64_t samples = 0;
  std::vector<double> outputs, targets, weights;
  bool is_last_tile = true;  // else more crops of the same samples follow
  // Under patches, the stored sample that each of these is a tile of. Its other tiles may be on any rank.
  std::span<const std::int64_t> wholes;
};

// Adds up a validation set's batches on the host. docs/validation.md defines each kind.
class Metric {
 public:
  virtual ~Metric() = default;

  // The whole, and then its parts: "rmse", "rmse/t2m", "rmse/z500".
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  virtual void add(const ComparedBatch& batch) = 0;

  // Collective. Gives a value for each name, or NaN where there is none, and starts anew.
  virtual std::vector<double> finish(Communicator& communicator) = 0;

 protected:
  std::vector<std::string> names_;
};

// A metric that gathers some sums for each sample, over all its tiles, and is a quotient of two totals for each name.
class MeanMetric : public Metric {
 public:
  void add(const ComparedBatch& batch) final;
  std::vector<double> finish(Communicator& communicator) override;

 protected:
  void count(std::size_t name, double numerator, double denominator);

 private:
  [[nodiscard]] virtual std::int64_t sums_per_sample() const = 0;
  // Else a tile may as well count as a sample, and no table of all samples is kept.
  [[nodiscard]] virtual bool needs_whole_samples() const { return true; }

  virtual void add_tile(const ComparedBatch& batch, std::int64_t row, double* sums) = 0;
  virtual void count_sample(const double* sums) = 0;

  std::vector<double> open_sums_;  // of the samples that more tiles may add to
  std::vector<double> totals_;
};

// All that one metric is made from.
struct MetricSetting {
  const ResolvedRun& run;
  const MetricSpec& spec;
  const ResolvedMetric& resolved;

  [[nodiscard]] const Comparison& comparison() const { return run.comparisons[resolved.comparison]; }
  [[nodiscard]] const Model::Output& output() const { return run.predictor->outputs()[comparison().output]; }
  [[noreturn]] void reject_shapes(const char* need) const;
};

// For each of the run's. Rejects one that does not suit its output or its target.
std::vector<std::unique_ptr<Metric>> make_metrics(const ResolvedRun& run);

// In error_metrics.cpp and class_metrics.cpp.
std::unique_ptr<Metric> make_error_metric(const MetricSetting& setting);
std::unique_ptr<Metric> make_class_metric(const MetricSetting& setting);

}  // namespace tutti
