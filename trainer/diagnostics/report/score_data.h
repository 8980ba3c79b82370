#pragma once

#include "trainer/diagnostics/report/page_data.h"
#include "trainer/diagnostics/report/scores.h"

namespace tutti::page {

// For scores.js.
Json scores_of(const ReportScores& scores);

// For residuals.js and examples.js. `classes` are the output's names for its labels.
Json facts_of(const OutputFacts& output, const std::vector<std::string>& classes);

}  // namespace tutti::page
