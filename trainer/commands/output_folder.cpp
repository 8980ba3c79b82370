#include "trainer/commands/output_folder.h"

#include <fstream>
#include <sstream>

#include "runtime/base/text.h"
#include "trainer/checkpoint/run_changes.h"
#include "trainer/commands/report.h"
#include "trainer/doctor/finding.h"
#include "trainer/document/yaml.h"
#include "trainer/listeners/event_file.h"
#include "trainer/listeners/metrics_listener.h"
#include "trainer/profile/profile_files.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

fs::path run_file(const fs::path& output) { return output / "run.yaml"; }

// With the defaults of keys that are newer than it.
Value read_earlier(const std::string& text, const fs::path& where) {
  return read_run_config(parse_yaml_value(text, where), {}).document;
}

std::string text_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// The folder's run.yaml, if Tutti wrote it.
std::optional<Value> own_run_file(const fs::path& output) {
  const std::string text = text_of(run_file(output));
  try {
    Value document = read_earlier(text, run_file(output));
    return to_yaml(document) == text ? std::optional(std::move(document)) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

OutputFolder::OutputFolder(const RunConfig& config, bool overwrite)
    : root_(config.output), lock_(root_), checkpoints_(root_) {
  const std::vector<fs::path> files = earlier_files();
  if (files.empty()) return;
  std::error_code absent;
  if (fs::equivalent(config.path, run_file(root_), absent) && !own_run_file(root_)) {
    reject("the run file '{}' lies where the output's own run.yaml goes. Rename it, or choose another output folder",
           config.path);
  }
  replaces_run_ = overwrite;
  if (overwrite) {
    if (!config.initial_weights || !fs::equivalent(*config.initial_weights, weights_file(root_), absent)) return;
    reject("--overwrite would remove init.weights, '{}'. Copy the file elsewhere, or choose another output folder",
           *config.initial_weights);
  }
  if (config.checkpoint.enabled) newest_ = checkpoints_.find_newest();
  if (newest_.checkpoint) {
    take_up(config);
  } else if (config.checkpoint.enabled && holds_own_false_start(config)) {
    notes_.emplace_back("an earlier job of this run left no checkpoint, so it starts again");
  } else {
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
  for (const fs::path& path : {ops_file(root_), trace_file(root_), doctor::findings_file(root_)}) {
    if (fs::exists(path, absent)) files.push_back(path);
  }
  if (fs::exists(run_file(root_), absent)) files.push_back(run_file(root_));
  return files;
}

// Whether an earlier job of this very run ended before its first checkpoint.
bool OutputFolder::holds_own_false_start(const RunConfig& config) const {
  if (fs::exists(weights_file(root_)) && !lock_.was_abandoned()) return false;
  std::optional<Value> earlier = own_run_file(root_);
  if (!earlier || text_of(root_ / "metrics" / "rank-0.jsonl").find(R"("event":"end")") != std::string::npos)
    return false;
  Value now = config.document;
  inherit_measurements(now, *earlier, *earlier);
  const RunChanges changes = compare_runs(*earlier, now);
  return changes.breaking.empty() && changes.tuning.empty();
}

void OutputFolder::take_up(const RunConfig& config) {
  const io::CheckpointHeader& header = checkpoint()->header();
  Value earlier = read_earlier(header.run_file, newest_.path);
  Value given = read_earlier(header.given_run_file, newest_.path);
  Value now = config.document;
  inherit_measurements(now, earlier, given);
  const RunChanges changes = compare_runs(earlier, now);
  if (!changes.breaking.empty()) refuse("its checkpoint does not suit these changes: " + first_few(changes.breaking));
  changes_ = changes.tuning;
  resumed_run_file_ = to_yaml(now);
  start_ = header.progress;
  notes_.push_back(fmt::format("resuming after iteration {}, from '{}'", start_.iteration, newest_.path.string()));
  if (!changes_.empty()) notes_.push_back("from here on, these are changed: " + first_few(changes_));
  if (!changes.rescores) return;
  start_ = {start_.iteration, start_.optimizer_step};
  notes_.emplace_back("the search for the best validation starts again");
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
  if (std::error_code ignored; replaces_run_) fs::remove(report_file(root_), ignored);
  rewind_event_files(tensorboard_folder(root_), iteration);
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
