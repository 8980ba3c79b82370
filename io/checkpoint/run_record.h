#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "io/loader/fingerprint.h"

namespace tutti {

struct RecordedData {
  std::string entry;                    // of the run file, as YAML
  io::FileEntries files;                // that it led to, for each field
  std::vector<io::FieldProbes> fields;  // none if there is no such data
};

struct RecordedChange {
  std::int64_t iteration = 0;  // the last one before it
  std::string change;          // "key: old -> new"
};

// What an output folder knows of its run beyond the run file. docs/outputs.md describes record.json.
struct RunRecord {
  std::string directory;  // where relative paths start
  RecordedData train;
  RecordedData validation;  // empty under a fraction
  std::vector<RecordedChange> changes;
  std::string slurm_job;  // that began the run
  std::int64_t slurm_restarts = 0;
  std::string model_copy;                                // the model_mark() of model.tutti, if Tutti put that there
  std::map<std::string, RecordedData> extra_validation;  // by name, and without `entry`
};

// For a checkpoint, the lists of files are left out.
std::string to_json(const RunRecord& record, bool with_files);

// Nothing for an empty text, or one that is no record.
std::optional<RunRecord> parse_record(const std::string& text);
std::optional<RunRecord> read_record(const std::filesystem::path& output);

}  // namespace tutti
