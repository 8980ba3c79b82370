#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/infer/saved_run.h"

namespace tutti {

struct PredictionOptions {
  std::vector<std::string> data;  // files, globs or lists
  std::string out;
  bool probabilities = false;
  bool overwrite = false;
  std::vector<std::string> kept;    // fields or datasets to copy along
  std::vector<std::string> layers;  // in place of the model's outputs
  std::int64_t rollout = 0;
  std::optional<double> overlap;  // of the tiles of patches
  std::function<void(double)> on_progress = [](double /*fraction*/) {};
};

// Only rank 0's is whole.
struct PredictionReport {
  std::int64_t samples = 0;
  std::vector<std::string> datasets;  // "predictions of shape [8, 3]"
  double seconds = 0;                 // from the first batch to the last write
  std::vector<std::string> notes;
};

// Collective. Rank 0 alone writes the file, which appears only when it is complete.
PredictionReport predict_run(SavedRun run, const PredictionOptions& options, Communicator& communicator);

}  // namespace tutti
