#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/run/listeners/listener.h"
#include "trainer/run/metrics/metric.h"
#include "trainer/run/step_queue.h"

namespace tutti {

// Turns what the ranks' validation steps give into scores, for one set at a time.
class ValidationScores {
 public:
  ValidationScores(const ResolvedRun& run, Replica& replica, Communicator& communicator);

  // If so, read_step() must follow each step, before the next overwrites what it has left.
  [[nodiscard]] bool reads_steps() const { return !metrics_.empty() || !captured_sums_.empty(); }
  void read_step(const io::Batch& delivered, bool is_last_tile);

  // Collective. Takes this rank's totals, and fills in the report's scores.
  void score(EachLoss totals, ValidationReport& report);

 private:
  std::optional<double> mean_iou();
  void score_metrics(std::vector<NamedScore>& scores);

  const ResolvedRun& run_;
  Replica& replica_;
  Communicator& communicator_;
  std::vector<double> class_counts_;
  std::vector<std::unique_ptr<Metric>> metrics_;
  std::vector<double> captured_sums_;   // a sum and a count for each captured metric
  std::vector<double> spoilt_batches_;  // by comparison, those with outputs that are not finite
};

// Appends all scores of an extra set to the main set's report, under the set's name.
void add_extra_set(const std::string& name, const ValidationReport& extra, ValidationReport& report);

// Rejects a train.metric that validation will not report. The names of classes are known only once the data is
// measured.
void check_chosen_metric(const ResolvedRun& run);

// Whether train.metric is null although the loss has not diverged. Such a validation says nothing about progress, so
// the two below pass over it.
bool lacks_chosen_metric(const StopSpec& spec, const ValidationReport& report);

// Counts a validation into the run's progress, and says whether it is the best so far.
bool track_best(const StopSpec& spec, const ValidationReport& report, io::Progress& progress);

// As PyTorch's ReduceLROnPlateau counts. Under another schedule it does nothing.
void track_plateau(const RunSpec& spec, const ValidationReport& report, io::Plateau& plateau);

inline bool is_out_of_patience(const StopSpec& spec, const io::Progress& progress) {
  return spec.patience && progress.validations_since_best >= *spec.patience;
}

inline bool has_work_left(const StopSpec& spec, const io::Progress& progress, std::int64_t iterations) {
  return (progress.iteration < iterations || progress.owed_validation > 0) && !is_out_of_patience(spec, progress);
}

}  // namespace tutti
