#pragma once

#include <string>
#include <vector>

#include "trainer/diagnostics/report/run_history.h"
#include "trainer/diagnostics/report/scores.h"

// Whether the model is any good, in plain words. docs/report.md has the thresholds.
namespace tutti {

struct LearningFinding {
  std::string title;
  std::string evidence;
  std::string advice;
};

// Overfitting, and a learning rate that is too high or has died.
std::vector<LearningFinding> judge_curves(const RunHistory& history);

// Outputs that are no better than the mean, the last state or the majority class.
std::vector<LearningFinding> judge_scores(const ReportScores& scores);

}  // namespace tutti
