#pragma once

#include <string>
#include <vector>

#include "trainer/diagnostics/report/learning_findings.h"
#include "trainer/diagnostics/report/reported_run.h"

// Each page is one file that refers to no other. Its data is JSON, which the scripts in page/ turn into text nodes and
// charts.
namespace tutti {

struct PageContent {
  ReportedRun run;
  std::optional<ReportScores> scores;
  std::string why_not_evaluated;
};

struct Page {
  std::string html;
  // The page shows these too.
  std::vector<std::string> notes;  // on what is missing or damaged
  std::vector<LearningFinding> findings;
};

Page make_page(const PageContent& content);

// Rejects runs that have no score in common.
Page make_comparison(const std::vector<ReportedRun>& given);

}  // namespace tutti
