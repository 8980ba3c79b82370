#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/diagnostics/report/run_history.h"

namespace tutti {

struct PageContent {
  std::filesystem::path output;  // the run file, the findings and the profile are read from here
  RunHistory history;
  bool is_running = false;
  std::string evaluation;              // as `tutti evaluate --json` prints it, or empty
  std::int64_t available_samples = 0;  // of which that may cover only a part
  std::string why_not_evaluated;
};

struct Page {
  std::string html;
  std::vector<std::string> notes;  // on what is missing or damaged; the page shows them too
};

// One file that refers to no other. Its data is JSON, which the scripts in page/ turn into text nodes and charts.
Page make_page(const PageContent& content);

}  // namespace tutti
