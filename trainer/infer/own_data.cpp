#include "trainer/infer/own_data.h"

#include <sstream>

#include "io/checkpoint/run_record.h"
#include "io/files/file_list.h"
#include "io/files/same_file.h"
#include "io/files/unicode.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

// Where training started from, if the folder still lies where its relative `output` put it. The two may have been
// moved or copied together.
std::optional<fs::path> directory_above_output(const SavedRun& run) {
  const fs::path output = fs::path(run.spec.output).lexically_normal();
  std::vector<fs::path> parts(output.begin(), output.end());
  std::erase(parts, fs::path());
  std::erase(parts, fs::path("."));
  fs::path directory = fs::canonical(run.folder);
  for (; !parts.empty(); parts.pop_back()) {
    if (directory.filename() != parts.back()) return std::nullopt;
    directory = directory.parent_path();
  }
  return directory;
}

// Where the run's relative paths may start, the likeliest first. The current directory is the empty path.
std::vector<fs::path> directories_of(const SavedRun& run, const std::optional<RunRecord>& record) {
  std::vector<fs::path> directories;
  if (const std::optional<fs::path> directory = directory_above_output(run)) directories.push_back(*directory);
  if (record) directories.emplace_back(record->directory);
  for (fs::path& directory : directories) {
    if (io::same_file(directory, ".")) directory.clear();
  }
  return directories;
}

io::FileEntries under(const fs::path& directory, io::FileEntries entries) {
  for (std::vector<std::string>& list : entries) {
    for (std::string& entry : list) {
      const bool is_pattern = entry.find_first_of("*?[") != std::string::npos && !fs::exists(directory / entry);
      entry = fs::path(is_pattern ? io::glob_of(directory.string()) : directory.string()) / entry;
    }
  }
  return entries;
}

bool overrides_any(const SavedRun& run, std::initializer_list<std::string_view> keys) {
  return std::ranges::any_of(run.overrides, [&](const std::string& assignment) {
    return assignment.starts_with("data=") ||
           std::ranges::any_of(keys, [&](std::string_view key) { return assignment.starts_with(key); });
  });
}

std::optional<std::string> find_change(const DataSpec& data, const io::FileEntries& files, const io::SampleRules& rules,
                                       const std::vector<io::FieldProbes>& probes) {
  const std::vector<io::FieldSpec>& specs = data.fields;
  const io::Sources sources = io::survey(files, specs, rules.for_scores());
  for (std::size_t field = 0; field < probes.size(); ++field) {
    if (auto change = io::find_change(io::Field(sources[field], specs[field]), probes[field])) return change;
  }
  return std::nullopt;
}

// No lists if the user has named other files, which each rank then looks for as usual.
io::FileEntries locate(const SavedRun& run, const DataFiles& named, bool is_fraction) {
  if (overrides_any(run, {is_fraction ? "data.train" : "data.validation"})) return {};
  const std::optional<RunRecord> record = read_record(run.folder);
  RecordedData own;
  if (record) own = is_fraction ? record->train : record->validation;
  if (own.files.size() != named.entries.size() ||
      own.entry != data_entry(run.spec, is_fraction ? "train" : "validation")) {
    own = {{}, named.entries, {}};
  }
  if (overrides_any(run, {"data.input", "data.target", "data.fields", "data.samples", "data.groups"}))
    own.fields.clear();
  std::vector<fs::path> directories = directories_of(run, record);
  // Only its values can show that a file which happens to lie here is the run's.
  if (directories.empty() || !own.fields.empty()) directories.emplace_back();

  std::string problem;
  for (const fs::path& directory : directories) {
    try {
      io::FileEntries files = under(directory, own.files);
      for (std::vector<std::string>& list : files) list = io::expand_files(list);
      const auto change =
          own.fields.empty() ? std::nullopt : find_change(run.spec.data, files, named.rules, own.fields);
      if (!change) return files;
      if (problem.empty()) problem = "is not what it was in training: " + *change;
    } catch (const InputError& error) {
      if (problem.empty()) problem = fmt::format("is not at hand: {}", error.what());
    }
  }
  reject("the run's validation data {}. Name the files to score with --data", problem);
}

}  // namespace

io::FileEntries find_validation_files(const SavedRun& run, Communicator& communicator) {
  const DataSpec& data = run.spec.data;
  if (!data.validation) {
    throw JobError(fmt::format("the run in '{}' has no data.validation. Name files with --data", run.folder.string()),
                   true);
  }
  const bool is_fraction = data.validation->fraction > 0;
  const DataFiles& named = is_fraction ? data.train : *data.validation;
  io::FileEntries files;
  on_first_rank(communicator, [&] { files = locate(run, named, is_fraction); });
  files.resize(named.entries.size());
  for (std::vector<std::string>& list : files) {
    std::istringstream paths(communicator.broadcast(join(std::exchange(list, {}), {"\0", 1}), 0));
    for (std::string path; std::getline(paths, path, '\0');) list.push_back(path);
  }
  return files.front().empty() ? named.entries : files;
}

std::vector<fs::path> places_of_inputs(const SavedRun& run) {
  const std::optional<RunRecord> record = read_record(run.folder);
  io::FileEntries entries = run.spec.data.train.entries;
  const auto add = [&](const io::FileEntries& more) { entries.insert(entries.end(), more.begin(), more.end()); };
  if (run.spec.data.validation) add(run.spec.data.validation->entries);
  for (const auto& [name, files] : run.spec.data.extra_validation) add(files.entries);
  if (run.spec.initial_weights) entries.push_back({*run.spec.initial_weights});
  if (record) {
    add(record->train.files);
    add(record->validation.files);
  }
  std::vector<fs::path> places;
  for (const fs::path& directory : directories_of(run, record)) {
    for (const std::vector<std::string>& list : under(directory, entries)) {
      places.insert(places.end(), list.begin(), list.end());
      try {
        if (!record) std::ranges::copy(io::expand_files(list), std::back_inserter(places));
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): what is not there cannot be lost
      }
    }
  }
  return places;
}

}  // namespace tutti
