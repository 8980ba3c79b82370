#pragma once

#include <string>

#include "runtime/comm/communicator.h"

namespace tutti {

struct ReportArguments {
  std::string output;  // the run's folder
  std::string out;     // the page; empty for report_file()
  bool evaluates = true;
};

// Collective, but rank 0 does the work.
void write_report(Communicator& communicator, const ReportArguments& arguments);

}  // namespace tutti
