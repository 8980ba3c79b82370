#pragma once

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "trainer/listeners/listener.h"
#include "trainer/step/replica.h"

namespace tutti {

// Turns what the ranks' validation steps have added up into scores.
class ValidationScores {
 public:
  ValidationScores(const ops::LossSettings& loss, Replica& replica, Communicator& communicator);

  // Collective. Takes this rank's totals, and fills in the report's scores.
  void score(ops::LossTotals totals, ValidationReport& report);

 private:
  std::optional<double> mean_iou();

  const ops::LossSettings& loss_;
  Replica& replica_;
  Communicator& communicator_;
  std::vector<double> class_counts_;
};

// Counts a validation into the run's progress, and says whether it is the best so far.
bool track_best(const StopConfig& config, const ValidationReport& report, io::Progress& progress);

inline bool is_out_of_patience(const StopConfig& config, const io::Progress& progress) {
  return config.patience && progress.validations_since_best >= *config.patience;
}

}  // namespace tutti
