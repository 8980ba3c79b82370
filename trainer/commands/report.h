#pragma once

#include <filesystem>
#include <string>

#include "runtime/device/communicator.h"

namespace tutti {

struct ReportArguments {
  std::string output;  // the run's folder
  std::string out;     // the page; empty for report_file()
  bool evaluates = true;
};

inline std::filesystem::path report_file(const std::filesystem::path& output) { return output / "report.html"; }

// Collective, but rank 0 does the work.
void write_report(Communicator& communicator, const ReportArguments& arguments);

}  // namespace tutti
