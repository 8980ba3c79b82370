#pragma once

#include "trainer/cli/commands.h"

// `tutti doctor`, `tutti scaling` and `tutti report`. They are collective, like the other commands.
namespace tutti {

struct DoctorOptions {
  bool as_json = false;
  double seconds = 10;  // roughly, for a small model
};

void run_doctor(Communicator& communicator, const RunArguments& arguments, const DoctorOptions& options);

// Each takes the place of what the job shows.
struct ScalingOptions {
  std::optional<double> gigabits;
  std::optional<double> microseconds;
  std::optional<int> ranks_per_node;
  bool json = false;
};

void scaling(Communicator& communicator, const RunArguments& arguments, const ScalingOptions& options);

struct ReportArguments {
  std::string output;  // the run's folder
  std::string out;     // the page; empty for report_file()
  bool evaluates = true;
};

void write_report(Communicator& communicator, const ReportArguments& arguments);

}  // namespace tutti
