#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/run/listeners/listener.h"
#include "trainer/run/step_queue.h"

namespace tutti {

// Turns what the ranks' validation steps have added up into scores.
class ValidationScores {
 public:
  ValidationScores(const ResolvedRun& run, Replica& replica, Communicator& communicator);

  // Collective. Takes this rank's totals, and fills in the report's scores.
  void score(EachLoss totals, ValidationReport& report);

 private:
  std::optional<double> mean_iou();

  const ResolvedRun& run_;
  Replica& replica_;
  Communicator& communicator_;
  std::vector<double> class_counts_;
};

// Counts a validation into the run's progress, and says whether it is the best so far.
bool track_best(const StopSpec& spec, const ValidationReport& report, io::Progress& progress);

// As PyTorch's ReduceLROnPlateau counts. Under another schedule it does nothing.
void track_plateau(const RunSpec& spec, const ValidationReport& report, io::Plateau& plateau);

inline bool is_out_of_patience(const StopSpec& spec, const io::Progress& progress) {
  return spec.patience && progress.validations_since_best >= *spec.patience;
}

}  // namespace tutti
