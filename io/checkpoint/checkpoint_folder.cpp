#include "io/checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <charconv>

#include "io/files/lookup.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "iteration-";

// 0 if the name does not start as a checkpoint's does.
std::int64_t iteration_in(const fs::path& path) {
  const std::string name = path.filename();
  std::int64_t iteration = 0;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), iteration);
  return iteration;
}

// ".damaged", or PendingFile's ".PID.partial".
bool is_left_over(std::string_view suffix) {
  const std::size_t end = suffix.find_first_not_of("0123456789", 1);
  return suffix == ".damaged" ||
         (suffix.starts_with('.') && end > 1 && end < suffix.size() && suffix.substr(end) == ".partial");
}

}  // namespace

fs::path CheckpointFolder::file(std::int64_t iteration) const {
  return folder() / fmt::format("{}{:09}.h5", kPrefix, iteration);
}

std::vector<fs::path> CheckpointFolder::all_files() const {
  std::vector<fs::path> files;
  for (const fs::path& path : entries_of(folder())) {
    const std::string whole = file(iteration_in(path));
    if (iteration_in(path) <= 0 || !path.native().starts_with(whole)) continue;
    if (path == whole || is_left_over(std::string_view(path.native()).substr(whole.size()))) files.push_back(path);
  }
  if (has_own_best_link()) files.push_back(best_link());
  return files;
}

// A copy that follows links, such as cp -rL's, has turned it into a checkpoint.
bool CheckpointFolder::has_own_best_link() const {
  if (!is_there(best_link())) return false;
  if (fs::is_symlink(best_link())) return iteration_in(fs::read_symlink(best_link())) > 0;
  try {
    return fs::is_regular_file(best_link()) && CheckpointReader(best_link()).header().progress.iteration > 0;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<std::int64_t> CheckpointFolder::newest_first() const {
  std::vector<std::int64_t> iterations;
  for (const fs::path& path : all_files()) {
    if (path == file(iteration_in(path))) iterations.push_back(iteration_in(path));
  }
  std::ranges::sort(iterations, std::greater{});
  return iterations;
}

CheckpointFolder::Newest CheckpointFolder::find_newest() const {
  std::vector<std::string> warnings;
  std::vector<fs::path> damaged;
  for (const std::int64_t iteration : newest_first()) {
    try {
      auto checkpoint = std::make_unique<CheckpointReader>(file(iteration));
      checkpoint->verify();
      return {std::move(checkpoint), file(iteration), warnings, damaged};
    } catch (const DamagedCheckpoint& damage) {
      warnings.emplace_back(damage.what());
      damaged.push_back(file(iteration));
    }
  }
  if (warnings.empty()) return {};
  reject(
      "no checkpoint is whole, so the run cannot go on: {}. Restore one from a backup, or start again with --overwrite",
      join(warnings, "; "));
}

std::unique_ptr<CheckpointReader> CheckpointFolder::find(std::int64_t iteration) const {
  if (!is_there(file(iteration))) return nullptr;
  try {
    auto checkpoint = std::make_unique<CheckpointReader>(file(iteration));
    checkpoint->verify();
    return checkpoint;
  } catch (const DamagedCheckpoint&) {
    return nullptr;
  }
}

void CheckpointFolder::tidy(const Newest& newest) const {
  for (const fs::path& path : all_files()) {
    if (path.extension() == ".partial") fs::remove(path);
  }
  for (const fs::path& path : newest.damaged) fs::rename(path, path.string() + ".damaged");
}

void CheckpointFolder::prune(std::int64_t keep, std::int64_t best_iteration) const {
  // The link is a convenience, which some file systems do not allow.
  std::error_code ignored;
  const fs::path best = file(best_iteration).lexically_relative(output_);
  if (fs::read_symlink(best_link(), ignored) != best) {
    if (has_own_best_link()) fs::remove(best_link());
    if (fs::exists(file(best_iteration))) fs::create_symlink(best, best_link(), ignored);
  }
  for (const std::int64_t iteration : newest_first()) {
    if (keep-- <= 0 && iteration != best_iteration) fs::remove(file(iteration));
  }
}

}  // namespace tutti::io
