#pragma once

#include <filesystem>

#include "trainer/diagnostics/report/output_study.h"
#include "trainer/infer/evaluation.h"

namespace tutti {

struct ReportScores {
  Evaluation evaluation;
  std::vector<OutputFacts> outputs;  // for each of its losses; none under a captured loss whose targets cannot be told
  bool targets_are_guessed = false;  // and the losses are then not the run's
  std::string why_no_outputs;
};

// The run's validation set, scored on the CPU. Of a large one, only as much as takes some seconds. Throws if the
// weights or the data are not at hand.
ReportScores score_for_report(const std::filesystem::path& output);

}  // namespace tutti
