#include "trainer/commands/output_folder.h"

#include <fstream>
#include <sstream>

#include "runtime/base/text.h"
#include "trainer/checkpoint/run_changes.h"
#include "trainer/document/yaml.h"
#include "trainer/listeners/metrics_listener.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

fs::path run_file(const fs::path& output) { return output / "run.yaml"; }

// With the defaults of keys that are newer than it.
Value read_earlier(const std::string& text, const fs::path& where) {
  return read_run_config(parse_yaml_value(text, where), {}).document;
}

}  // namespace

OutputFolder::OutputFolder(const RunConfig& config, bool overwrite)
    : root_(config.output), lock_(root_), checkpoints_(root_) {
  const std::vector<fs::path> files = earlier_files();
  if (files.empty()) return;
  if (overwrite) {
    std::error_code absent;
    if (!config.initial_weights || !fs::equivalent(*config.initial_weights, weights_file(root_), absent)) return;
    reject("--overwrite would remove init.weights, '{}'. Copy the file elsewhere, or choose another output folder",
           *config.initial_weights);
  }
  if (config.checkpoint.enabled) newest_ = checkpoints_.find_newest();
  if (newest_.checkpoint) {
    take_up(config);
  } else if (!config.checkpoint.enabled || !holds_own_false_start(config)) {
    refuse(fmt::format("'{}' exists", files.front().string()));
  }
}

std::vector<fs::path> OutputFolder::earlier_files() const {
  // Checkpoints first, so that a job which dies while removing these leaves none without its metrics.
  std::vector<fs::path> files = checkpoints_.all_files();
  std::error_code absent;
  if (fs::exists(weights_file(root_), absent)) files.push_back(weights_file(root_));
  for (const fs::path& path : fs::directory_iterator(root_ / "metrics", absent)) {
    if (path.filename().string().starts_with("rank-") && path.extension() == ".jsonl") files.push_back(path);
  }
  if (fs::exists(run_file(root_), absent)) files.push_back(run_file(root_));
  return files;
}

// Whether an earlier job of this very run ended before its first checkpoint.
bool OutputFolder::holds_own_false_start(const RunConfig& config) const {
  if (fs::exists(weights_file(root_)) && !lock_.was_abandoned()) return false;
  std::ostringstream text;
  text << std::ifstream(run_file(root_)).rdbuf();
  try {
    Value earlier = read_earlier(text.str(), run_file(root_));
    Value now = config.document;
    inherit_measurements(now, earlier);
    const RunChanges changes = compare_runs(earlier, now);
    const bool is_tuttis_own = to_yaml(earlier) == text.str();
    return is_tuttis_own && changes.breaking.empty() && changes.tuning.empty();
  } catch (const InputError&) {
    return false;
  }
}

void OutputFolder::take_up(const RunConfig& config) {
  Value earlier = read_earlier(checkpoint()->header().run_file, newest_.path);
  Value now = config.document;
  inherit_measurements(now, earlier);
  const RunChanges changes = compare_runs(earlier, now);
  if (!changes.breaking.empty()) refuse("its checkpoint does not suit these changes: " + first_few(changes.breaking));
  changes_ = changes.tuning;
  resumed_run_file_ = to_yaml(now);
}

void OutputFolder::check_fit(const std::string& data_signature, std::int64_t iterations, bool is_over) const {
  if (checkpoint() == nullptr) return;
  const io::CheckpointHeader& header = checkpoint()->header();
  if (header.data_signature != data_signature) {
    refuse(fmt::format("data.train holds other data than its checkpoint saw: {} -> {}", header.data_signature,
                       data_signature));
  }
  if (header.progress.iteration > iterations) {
    refuse(fmt::format("it has trained for {} iterations, and train now asks for {}", header.progress.iteration,
                       iterations));
  }
  if (is_over && !changes_.empty()) refuse("it finished without these changes: " + first_few(changes_));
}

std::vector<std::string> OutputFolder::notes() const {
  if (checkpoint() == nullptr) return {};
  std::vector notes{fmt::format("resuming after iteration {}, from '{}'", checkpoint()->header().progress.iteration,
                                newest_.path.string())};
  if (!changes_.empty()) notes.push_back("from here on, these are changed: " + first_few(changes_));
  return notes;
}

void OutputFolder::claim(const RunConfig& config) const {
  io::PendingFile pending(run_file(root_));
  io::OutputFile file(pending.path());
  file.write(to_yaml(config.document));
  file.flush();
  const std::int64_t iteration = checkpoint() == nullptr ? 0 : checkpoint()->header().progress.iteration;
  for (const fs::path& path : earlier_files()) {
    if (iteration == 0 && path != run_file(root_)) fs::remove(path);
    if (iteration > 0 && path.extension() == ".jsonl") rewind_metrics(path, iteration);
  }
  checkpoints_.tidy(iteration);
  pending.commit();
}

void OutputFolder::refuse(const std::string& evidence) const {
  reject(
      "the output folder '{}' holds another run ({}). Choose another with --set output=FOLDER, or replace that run "
      "with "
      "--overwrite",
      root_.string(), evidence);
}

fs::path metrics_file(const fs::path& output, int rank) {
  io::create_folder(output / "metrics");
  return output / "metrics" / fmt::format("rank-{}.jsonl", rank);
}

}  // namespace tutti
