#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/run/job.h"

// Every command is collective, and reports a failure as a JobError on all ranks.
namespace tutti {

struct RunArguments {
  std::string run_file;
  std::vector<std::string> overrides;
};

Outcome train(Communicator& communicator, const RunArguments& arguments, EarlierRun choice);

// Writes a run file for each combination of the values in `variations`.
void write_sweep(Communicator& communicator, const RunArguments& arguments, const std::vector<std::string>& variations);

struct SummaryOptions {
  std::optional<int> ranks;
  std::string gpu;  // one of known_gpus(), to estimate a step on
  bool graph = false;
};

void summary(Communicator& communicator, const RunArguments& arguments, const SummaryOptions& options);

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
  std::optional<double> step_ms;
  bool json = false;
};

void scaling(Communicator& communicator, const RunArguments& arguments, const ScalingOptions& options);

struct PreviewOptions {
  std::string out;
  std::string split = "train";
  std::int64_t epochs = 1;
  std::optional<std::int64_t> limit;
  bool overwrite = false;
};

void preview_samples(Communicator& communicator, const RunArguments& arguments, const PreviewOptions& options);

struct FeedOptions {
  std::string split = "train";
  RankPlace place;
  int shared_file = -1;  // an open descriptor
};

void feed_batches(Communicator& communicator, const RunArguments& arguments, const FeedOptions& options);

struct ReportArguments {
  std::vector<std::string> outputs;  // the run's folder, or several to compare
  std::string out;                   // the page; empty for the usual place
  bool evaluates = true;
};

void write_report(Communicator& communicator, const ReportArguments& arguments);

struct ExportArguments {
  std::string folder;
  std::string checkpoint;
  std::string onnx_file, weights_file;  // one of them
  bool overwrite = false;
};

void export_model(Communicator& communicator, const ExportArguments& arguments);

struct ProbeArguments {
  std::string model, batch, results;
};

void probe(Communicator& communicator, const ProbeArguments& arguments);

void devices(Communicator& communicator, const std::string& mpi_version);

// `overrides` are as for a run file.
void selftest(Communicator& communicator, const std::string& device, const std::vector<std::string>& overrides);

void inspect(Communicator& communicator, const std::string& path);

}  // namespace tutti
