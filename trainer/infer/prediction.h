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
  std::function<void(double)> on_progress = [](double /*fraction*/) {};
};

// Only rank 0's is whole.
struct PredictionReport {
  std::int64_t samples = 0;
  std::vector<std::pair<std::string, Shape>> datasets;
  double seconds = 0;  // from the first batch to the last write
  std::vector<std::string> notes;
};

// Collective. Rank 0 alone writes the file, which appears only when it is complete.
PredictionReport predict_run(const SavedRun& run, const PredictionOptions& options, Communicator& communicator);

}  // namespace tutti
