#include "trainer/run/output/output_folder.h"

#include "io/checkpoint/run_files.h"
#include "io/files/file_list.h"
#include "io/files/lookup.h"
#include "io/files/same_file.h"
#include "io/files/slurm_job.h"
#include "io/formats/tensorboard/event_file.h"
#include "io/formats/yaml/yaml.h"
#include "runtime/base/text.h"
#include "trainer/run/listeners/metrics_listener.h"
#include "trainer/run/validation.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFirstExtraSplit = 2;  // after training's and data.validation's

// With the defaults of keys that are newer than it.
RunSpec read_earlier(const std::string& text, const fs::path& where, const fs::path& output) {
  return read_run_spec(parse_yaml_value(text, where), {}, output);
}

// The folder's run.yaml, if Tutti wrote it.
std::optional<Value> own_run_file(const fs::path& output) {
  const std::string text = io::text_of(run_file(output)).value_or("");
  try {
    Value document = read_earlier(text, run_file(output), output).document;
    return to_yaml(document) == text ? std::optional(std::move(document)) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<std::string> find_change(const io::Split& split, const RecordedData& earlier) {
  for (std::size_t field = 0; field < std::min(earlier.fields.size(), split.fields().size()); ++field) {
    if (auto change = io::find_change(split.fields()[field], earlier.fields[field])) return change;
  }
  return std::nullopt;
}

void record_split(RecordedData& record, const io::Split& split, const DataFiles& files) {
  record.files.clear();
  const bool is_probed = !record.fields.empty();
  for (std::size_t index = 0; index < split.fields().size(); ++index) {
    const io::Field& field = split.fields()[index];
    if (!is_probed) record.fields.push_back(io::take_probes(field));
    if (field.source().supplier() != nullptr) continue;
    const bool repeats = index > 0 && files.entries[index] == files.entries[index - 1];
    record.files.push_back(repeats ? std::vector(record.files.back()) : io::expand_files(files.entries[index]));
  }
}

void write_text(const io::PendingFile& pending, const std::string& text) {
  io::OutputFile file(pending.path());
  file.write(text);
  file.sync();
}

}  // namespace

OutputFolder::OutputFolder(const RunSpec& spec, EarlierRun choice)
    : root_(spec.output), lock_(root_), checkpoints_(root_), choice_(choice) {
  const io::SlurmJob job;
  record_.slurm_job = job.id;
  record_.slurm_restarts = job.restarts;
  if (spec.model.file) model_ = spec.model.file->path;
  std::vector<fs::path> files = run_files(root_);
  std::erase_if(files, [&](const fs::path& file) { return is_model(file); });
  if (files.empty()) return;
  replaces_run_ = choice == EarlierRun::overwrite && !was_begun_by_this_slurm_job();
  if (!replaces_run_ && spec.checkpoint.enabled) newest_ = checkpoints_.find_newest();
  spare_users_files(spec, files);
  if (replaces_run_) return;
  if (newest_.checkpoint) {
    take_up(spec);
  } else if (spec.checkpoint.enabled && holds_own_false_start(spec)) {
    notes_.emplace_back("an earlier job of this run left no checkpoint, so it starts again");
  } else {
    refuse(fmt::format("'{}' exists", files.front().string()));
  }
}

fs::path OutputFolder::rank_folder(int ranks) const {
  if (checkpoint() == nullptr || checkpoint()->header().ranks != ranks) return {};
  const fs::path folder = checkpoints_.rank_folder(checkpoint()->header());
  return io::is_there(folder) ? folder : fs::path();
}

void OutputFolder::fall_back(const RunSpec& spec, const std::string& damage) {
  newest_ = checkpoints_.fall_back(std::move(newest_), damage);
  notes_.clear();
  take_up(spec);
}

// Slurm restarts a job with the same flags, and --overwrite must not throw away what it is meant to go on from.
bool OutputFolder::was_begun_by_this_slurm_job() const {
  if (record_.slurm_job.empty() || record_.slurm_restarts == 0) return false;
  const std::optional<RunRecord> earlier = read_record(root_);
  return earlier && earlier->slurm_job == record_.slurm_job && earlier->slurm_restarts < record_.slurm_restarts &&
         !checkpoints_.newest_first().empty();
}

void OutputFolder::spare_users_files(const RunSpec& spec, const std::vector<fs::path>& files) const {
  std::vector<fs::path> foreign = foreign_files(root_);
  std::erase_if(foreign, [&](const fs::path& file) { return is_model(file); });
  // Defaults that are newer than a folder without a record keep its run.yaml from being written back the same.
  if (io::same_file(spec.path, run_file(root_)) && !own_run_file(root_) &&
      (io::is_there(record_file(root_)) || std::ranges::count(foreign, run_file(root_)) > 0)) {
    reject("the run file '{}' lies where the output's own run.yaml goes. Rename it, or choose another output folder",
           spec.path);
  }
  // Beside a checkpoint of this run, such metrics are damaged ones.
  if (checkpoint() != nullptr)
    std::erase_if(foreign, [](const fs::path& path) { return path.extension() == ".jsonl"; });
  if (!foreign.empty()) {
    reject(
        "'{}' lies where the run's own file goes. Tutti did not write it, so not even --overwrite removes it. Move it, "
        "or choose another output folder",
        foreign.front().string());
  }
  if (!replaces_run_ || !spec.initial_weights) return;
  for (const fs::path& file : files) {
    if (!io::same_file(*spec.initial_weights, file)) continue;
    reject("--overwrite would remove init.weights, '{}'. Copy the file elsewhere, or choose another output folder",
           *spec.initial_weights);
  }
}

// Whether an earlier job of this very run ended before its first checkpoint.
bool OutputFolder::holds_own_false_start(const RunSpec& spec) const {
  if (io::is_there(previous_weights_file(root_))) return false;
  if (io::is_there(weights_file(root_)) && !lock_.was_abandoned()) return false;
  std::optional<Value> earlier = own_run_file(root_);
  const std::string metrics = io::text_of(root_ / "metrics" / "rank-0.jsonl").value_or("");
  if (!earlier || metrics.find(R"("event":"end")") != std::string::npos) return false;
  Value now = spec.document;
  inherit_measurements(now, *earlier, *earlier);
  const RunChanges changes = compare_runs(*earlier, now);
  return changes.breaking.empty() && changes.tuning.empty();
}

void OutputFolder::take_up(const RunSpec& spec) {
  const io::CheckpointHeader& header = checkpoint()->header();
  RunSpec before = read_earlier(header.run_file, newest_.path, root_);
  Value& earlier = before.document;
  Value given = read_earlier(header.given_run_file, newest_.path, root_).document;
  Value now = spec.document;
  inherit_measurements(now, earlier, given);
  record_ = parse_record(header.record).value_or(RunRecord{});
  changes_ = compare_runs(earlier, now, spec.data.has_validation_files() && !record_.validation.fields.empty());
  if (!changes_.breaking.empty()) refuse("its checkpoint does not suit these changes: " + first_few(changes_.breaking));
  resumed_run_file_ = to_yaml(now);
  start_ = header.progress;
  earlier_length_is_epochs_ = before.length_is_epochs;
  earlier_length_ = before.length;
  notes_.push_back(fmt::format("resuming after iteration {}, from '{}'", start_.iteration, newest_.path.string()));
}

void OutputFolder::check_fit(const RunSpec& spec, const RunData& data, const std::string& data_signature,
                             std::int64_t iterations) {
  if (checkpoint() != nullptr) {
    compare_data(data, data_signature);
    compare_extra_sets(spec, data);
    // A checkpoint without a record scored only the central crop.
    changes_.rescores |= checkpoint()->header().record.empty() && data.splits().back().order().tiles > 1 &&
                         start_.iteration < iterations && !is_out_of_patience(spec.stop, start_);
    settle_changes(spec, data.train().order(), iterations);
  }
  record_data(spec, data);
  const bool keeps_own_copy = !model_.empty() && has_own_model_copy(root_);
  record_.model_copy = copies_model() ? model_mark(model_) : (keeps_own_copy ? model_mark(model_file(root_)) : "");
}

bool OutputFolder::copies_model() const {
  return !model_.empty() && !is_model(model_file(root_)) && (start_.iteration == 0 || !io::is_there(model_file(root_)));
}

void OutputFolder::compare_data(const RunData& data, const std::string& data_signature) {
  const std::string& signature = checkpoint()->header().data_signature;
  const auto size_in = [](const std::string& text) { return text.substr(0, text.find(',')); };
  const std::string label = data.train().fields().front().label();
  const std::string difference = fmt::format("{}: {} -> {}", label, signature, data_signature);
  std::optional<std::string> change = find_change(data.train(), record_.train);
  if (!change && signature != data_signature) {
    // Without a record, the files may be the same, and only be read better now than by the release that began the run.
    if (record_.train.fields.empty() && size_in(signature) == size_in(data_signature)) {
      changes_.tuning.push_back("data.train holds other data, or is read differently: " + difference);
    } else {
      change = difference;
    }
  }
  if (change) refuse("data.train holds other data than its checkpoint saw: " + *change);
  if (data.splits().size() < 2) return;
  if (const auto rewritten = find_change(data.splits()[1], record_.validation)) {
    changes_.tuning.push_back("data.validation: " + *rewritten);
    changes_.note_other_validation();
  }
}

// Leaves in the record only the sets that are as they were.
void OutputFolder::compare_extra_sets(const RunSpec& spec, const RunData& data) {
  std::map<std::string, RecordedData> earlier = std::exchange(record_.extra_validation, {});
  for (std::size_t split = kFirstExtraSplit; split < data.splits().size(); ++split) {
    const std::string& name = spec.data.extra_validation[split - kFirstExtraSplit].first;
    if (const auto rewritten = find_change(data.splits()[split], earlier[name])) {
      changes_.tuning.push_back(fmt::format("data.extra_validation.{}: {}", name, *rewritten));
      changes_.rescores |= spec.stop.metric.name.starts_with(name + "/");
    } else {
      record_.extra_validation[name] = std::move(earlier[name]);
    }
  }
}

void OutputFolder::settle_changes(const RunSpec& spec, const io::BatchOrder& order, std::int64_t iterations) {
  if (start_.iteration > iterations) {
    refuse(fmt::format("it has trained for {} iterations, and train now asks for {}", start_.iteration, iterations));
  }
  if (spec.schedule.follows_run_length() &&
      iterations < earlier_length_ * (earlier_length_is_epochs_ ? order.batches_per_epoch() : 1)) {
    std::ranges::move(std::exchange(changes_.length, {}), std::back_inserter(changes_.tuning));
  }
  if (changes_.has_other_validation) record_.validation = {};
  const bool is_over = !has_work_left(changes_.rescores ? StopSpec{} : spec.stop, start_, iterations);
  if (!changes_.tuning.empty()) {
    const std::string changes = first_few(changes_.tuning);
    if (is_over) refuse("it finished without these changes: " + changes);
    if (choice_ != EarlierRun::resume) {
      reject(
          "the run in '{}' was trained up to iteration {} without these changes: {}. Add --resume to go on with them, "
          "choose another folder with --set output=FOLDER, or replace that run with --overwrite",
          root_.string(), start_.iteration, changes);
    }
    notes_.push_back("from here on, these are changed: " + changes);
  }
  std::vector<std::string> ranks;
  if (const io::CheckpointHeader& header = checkpoint()->header(); header.ranks != order.ranks) {
    ranks.push_back(fmt::format("ranks: {} -> {}", header.ranks, order.ranks));
  } else if (!is_over && header.rank_folder != 0 && rank_folder(order.ranks).empty()) {
    if (choice_ != EarlierRun::resume) {
      reject(
          "the checkpoint '{}' lacks the folder '{}', which holds the state that differs between ranks. Copy that too, "
          "or add --resume to start every rank from their mean",
          newest_.path.string(), checkpoints_.rank_folder(header).filename().string());
    }
    ranks.emplace_back("the ranks' state: their own -> their mean");
  }
  for (const auto* list : {&changes_.tuning, &changes_.length, &ranks}) {
    for (const std::string& change : *list) record_.changes.push_back({start_.iteration, change});
  }
  // Early stopping can end only with weights that are still there.
  const bool lacks_best = !is_over && spec.stop.patience && start_.best_iteration > 0 &&
                          start_.best_iteration < start_.iteration && !checkpoints_.find(start_.best_iteration);
  if (!changes_.rescores && !lacks_best) return;
  // The rate stays where the plateaus so far have left it.
  const io::Plateau plateau = changes_.rescores ? io::Plateau{.scale = start_.plateau.scale} : start_.plateau;
  start_ = {.iteration = start_.iteration,
            .optimizer_step = start_.optimizer_step,
            .plateau = plateau,
            .owed_validation = start_.owed_validation};
  notes_.push_back(fmt::format("the search for the best validation starts again{}",
                               changes_.rescores ? "" : ", since its checkpoint is gone"));
}

void OutputFolder::record_data(const RunSpec& spec, const RunData& data) {
  record_.directory = fs::current_path();
  record_.train.entry = data_entry(spec, "train");
  record_split(record_.train, data.train(), spec.data.train);
  for (std::size_t split = kFirstExtraSplit; split < data.splits().size(); ++split) {
    const auto& [name, files] = spec.data.extra_validation[split - kFirstExtraSplit];
    record_split(record_.extra_validation[name], data.splits()[split], files);
  }
  if (!spec.data.validation || !spec.data.has_validation_files()) return;
  record_.validation.entry = data_entry(spec, "validation");
  record_split(record_.validation, data.splits()[1], *spec.data.validation);
}

void OutputFolder::claim(const std::string& settings_text) const {
  io::PendingFile settings(run_file(root_));
  io::PendingFile record(record_file(root_));
  write_text(settings, settings_text);
  write_text(record, to_json(record_, true));
  const std::int64_t iteration = start_.iteration;
  std::optional<io::PendingFile> model;
  if (copies_model()) {
    fs::copy_file(model_, model.emplace(model_file(root_)).path(), fs::copy_options::overwrite_existing);
  }
  if (iteration > 0) checkpoints_.tidy(newest_);
  for (const fs::path& path : run_files(root_)) {
    if (iteration == 0 && io::CheckpointFolder::is_rank_folder(path)) fs::remove_all(path);
    if (iteration == 0 && path != run_file(root_) && !is_model(path)) fs::remove(path);
    if (iteration > 0 && path.extension() == ".jsonl") rewind_metrics(path, start_);
    if (iteration > 0 && path == weights_file(root_)) fs::rename(path, previous_weights_file(root_));
  }
  if (replaces_run_ && is_report(report_file(root_))) fs::remove(report_file(root_));
  rewind_event_files(tensorboard_folder(root_), iteration, start_.owed_validation > 0 ? "validation/" : "");
  settings.commit();
  record.commit();
  if (model) model->commit();  // after the record, which shows that it is Tutti's
}

void OutputFolder::repair_best_link(const RunSpec& spec) const {
  if (start_.best_iteration != start_.iteration || !(spec.checkpoint.keep_best || spec.stop.patience)) return;
  checkpoints_.prune(std::numeric_limits<std::int64_t>::max(), start_.best_iteration);
}

bool OutputFolder::is_model(const fs::path& path) const { return !model_.empty() && io::same_file(model_, path); }

void OutputFolder::refuse(const std::string& evidence) const {
  reject(
      "the output folder '{}' holds another run ({}). Choose another with --set output=FOLDER, or replace that run "
      "with --overwrite",
      root_.string(), evidence);
}

fs::path metrics_file(const fs::path& output, int rank) {
  io::create_folder(output / "metrics");
  return output / "metrics" / fmt::format("rank-{}.jsonl", rank);
}

}  // namespace tutti
