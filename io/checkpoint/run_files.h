#pragma once

#include <filesystem>
#include <vector>

// What Tutti writes into an output folder, and how to tell that from a user's file of the same name.
namespace tutti {

inline std::filesystem::path run_file(const std::filesystem::path& output) { return output / "run.yaml"; }
inline std::filesystem::path record_file(const std::filesystem::path& output) { return output / "record.json"; }
inline std::filesystem::path weights_file(const std::filesystem::path& output) { return output / "model.safetensors"; }
inline std::filesystem::path model_file(const std::filesystem::path& output) { return output / "model.tutti"; }
inline std::filesystem::path report_file(const std::filesystem::path& output) { return output / "report.html"; }
inline std::filesystem::path findings_file(const std::filesystem::path& output) { return output / "findings.json"; }
inline std::filesystem::path ops_file(const std::filesystem::path& output) { return output / "profile/ops.json"; }
inline std::filesystem::path trace_file(const std::filesystem::path& output) { return output / "profile/trace.json"; }

// A finished run's weights, while it is being extended.
inline std::filesystem::path previous_weights_file(const std::filesystem::path& output) {
  return output / "previous-model.safetensors";
}

// All that is there under a name that training writes, but for event files. Checkpoints come first, so that a job
// which dies while removing these leaves none without its metrics.
std::vector<std::filesystem::path> run_files(const std::filesystem::path& output);

// Whether training writes a file of this name there, now or later.
bool is_place_of_run_file(const std::filesystem::path& output, const std::filesystem::path& path);

// Those of run_files() that Tutti did not write, to judge by what they hold.
std::vector<std::filesystem::path> foreign_files(const std::filesystem::path& output);

// Tells one model file from another, by a checksum of its header, which holds those of its tensors.
std::string model_mark(const std::filesystem::path& path);

// Whether its model.tutti is the copy that its record.json tells of.
bool has_own_model_copy(const std::filesystem::path& output);

bool is_report(const std::filesystem::path& path);

}  // namespace tutti
