#include "io/checkpoint/run_files.h"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <array>

#include "io/checkpoint/checkpoint_folder.h"
#include "io/checkpoint/run_record.h"
#include "io/files/lookup.h"
#include "io/files/same_file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kStartBytes = 1024;

// `start` is how the text begins, or null if that proves nothing.
struct NamedFile {
  fs::path path;
  const char* start;
};

std::vector<NamedFile> named_files(const fs::path& output) {
  return {{weights_file(output), nullptr},
          {previous_weights_file(output), nullptr},
          {model_file(output), nullptr},
          {ops_file(output), "{\n \"ranks\":"},
          {trace_file(output), R"({"displayTimeUnit":"ms","traceEvents":[)"},
          {findings_file(output), R"({"findings":[)"},
          {record_file(output), R"({"tutti":)"},
          {run_file(output), nullptr}};
}

bool is_metrics_name(const fs::path& path) {
  constexpr std::string_view kPrefix = "rank-";
  const std::string stem = path.stem();
  return path.extension() == ".jsonl" && stem.starts_with(kPrefix) && stem.size() > kPrefix.size() &&
         stem.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
}

// A crash can leave only the first bytes of a file, or zeros in their place.
bool may_start_with(const fs::path& path, std::string_view start) {
  const std::optional<std::string> text = io::text_of(path, start.size());
  return text && start.starts_with(text->c_str());
}

// Every release has filled in these defaults, and none has written a comment.
bool is_written_run_file(const fs::path& path) {
  const std::string text = fmt::format("\n{}", io::text_of(path).value_or(""));
  const auto has = [&](const char* words) { return text.find(words) != std::string::npos; };
  return std::ranges::all_of(std::array{"\nseed: ", "\ngpu: {", "\nlog: {", "\n  prefetch: ", "\n  threads: "}, has) &&
         !has("\n#");
}

// The safetensors library starts each tensor with its dtype, and Tutti with its offsets.
bool may_be_written_weights(const fs::path& path) {
  const std::optional<std::string> text = io::text_of(path, kStartBytes);
  return text && text->find(R"({"dtype":)") == std::string::npos;
}

}  // namespace

std::vector<fs::path> run_files(const fs::path& output) {
  std::vector<fs::path> files = io::CheckpointFolder(output).all_files();
  std::ranges::copy_if(io::entries_of(output / "metrics"), std::back_inserter(files), is_metrics_name);
  for (const NamedFile& file : named_files(output)) {
    if (io::is_there(file.path)) files.push_back(file.path);
  }
  return files;
}

bool is_place_of_run_file(const fs::path& output, const fs::path& path) {
  std::error_code ignored;
  const fs::path place = fs::weakly_canonical(fs::absolute(path), ignored);
  const auto is_child_of = [&](const fs::path& folder) { return io::same_file(place.parent_path(), folder); };
  const auto is = [&](const fs::path& file) {
    return place.filename() == file.filename() && is_child_of(file.parent_path());
  };
  return std::ranges::any_of(named_files(output), is, &NamedFile::path) || is(output / "best-checkpoint.h5") ||
         (is_child_of(output / "metrics") && is_metrics_name(place)) ||
         (is_child_of(io::CheckpointFolder(output).folder()) && place.filename().string().starts_with("iteration-"));
}

std::vector<fs::path> foreign_files(const fs::path& output) {
  std::vector<fs::path> foreign;
  // Weights bear no mark, nor does a damaged checkpoint. They are Tutti's if they lie beside a file that does.
  bool holds_run = false;
  const auto judge = [&](const fs::path& path, bool is_own) {
    if (!is_own) foreign.push_back(path);
    holds_run = holds_run || (is_own && fs::file_size(path) > 0);
  };
  if (io::is_there(run_file(output))) judge(run_file(output), is_written_run_file(run_file(output)));
  for (const fs::path& path : io::entries_of(output / "metrics")) {
    if (is_metrics_name(path)) judge(path, may_start_with(path, R"({"event":")"));
  }
  for (const auto& [path, start] : named_files(output)) {
    if (start != nullptr && io::is_there(path)) judge(path, may_start_with(path, start));
  }
  const io::CheckpointFolder checkpoints(output);
  for (const std::int64_t iteration : checkpoints.newest_first()) {
    if (!holds_run) judge(checkpoints.file(iteration), checkpoints.find(iteration) != nullptr);
  }
  for (const fs::path& path : {weights_file(output), previous_weights_file(output)}) {
    if (io::is_there(path)) judge(path, holds_run && may_be_written_weights(path));
  }
  if (io::is_there(model_file(output))) judge(model_file(output), has_own_model_copy(output));
  return foreign;
}

std::string model_mark(const fs::path& path) {
  constexpr std::size_t kLongestHeader = 100'000'000;
  std::uint64_t length = 0;
  io::text_of(path, sizeof length).value_or("").copy(reinterpret_cast<char*>(&length), sizeof length);
  const std::string header = io::text_of(path, sizeof length + std::min(length, kLongestHeader)).value_or("");
  return fmt::format("crc{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(header.data()), header.size()));
}

bool has_own_model_copy(const fs::path& output) {
  const std::optional<RunRecord> record = read_record(output);
  return record && record->model_copy == model_mark(model_file(output));
}

bool is_report(const fs::path& path) {
  return io::text_of(path, kStartBytes).value_or("").find("<title>Tutti report</title>") != std::string::npos;
}

}  // namespace tutti
