#include "io/checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <charconv>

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

}  // namespace

fs::path CheckpointFolder::file(std::int64_t iteration) const {
  return folder() / fmt::format("{}{:09}.h5", kPrefix, iteration);
}

std::vector<fs::path> CheckpointFolder::all_files() const {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder(), absent)) {
    const bool is_left_over = path.extension() == ".partial" || path.extension() == ".damaged";
    if (iteration_in(path) > 0 && (is_left_over || path == file(iteration_in(path)))) files.push_back(path);
  }
  if (fs::is_symlink(best_link(), absent)) files.push_back(best_link());
  return files;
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
  for (const std::int64_t iteration : newest_first()) {
    try {
      auto checkpoint = std::make_unique<CheckpointReader>(file(iteration));
      checkpoint->verify();
      return {std::move(checkpoint), file(iteration), warnings};
    } catch (const DamagedCheckpoint& damage) {
      warnings.emplace_back(damage.what());
    }
  }
  if (warnings.empty()) return {};
  reject(
      "no checkpoint is whole, so the run cannot go on: {}. Restore one from a backup, or start again with --overwrite",
      join(warnings, "; "));
}

void CheckpointFolder::tidy(std::int64_t iteration) const {
  for (const fs::path& path : all_files()) {
    if (path.extension() == ".partial") fs::remove(path);
    if (path.extension() == ".h5" && iteration_in(path) > iteration) fs::rename(path, path.string() + ".damaged");
  }
}

void CheckpointFolder::prune(std::int64_t keep, std::int64_t best_iteration) const {
  // The link is a convenience, which some file systems do not allow.
  std::error_code ignored;
  const fs::path best = file(best_iteration).lexically_relative(output_);
  if (fs::read_symlink(best_link(), ignored) != best) {
    if (fs::is_symlink(best_link(), ignored)) fs::remove(best_link(), ignored);
    if (fs::exists(file(best_iteration))) fs::create_symlink(best, best_link(), ignored);
  }
  for (const std::int64_t iteration : newest_first()) {
    if (keep-- <= 0 && iteration != best_iteration) fs::remove(file(iteration));
  }
}

}  // namespace tutti::io
