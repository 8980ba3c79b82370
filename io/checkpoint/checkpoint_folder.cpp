#include "io/checkpoint/checkpoint_folder.h"

#include <algorithm>
#include <charconv>

#include "io/files/lookup.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "iteration-";
constexpr std::string_view kRankFolderMark = ".ranks-";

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

fs::path CheckpointFolder::rank_folder(const CheckpointHeader& header) const {
  if (header.rank_folder == 0) return {};
  return fmt::format("{}{}{:x}", file(header.progress.iteration).string(), kRankFolderMark, header.rank_folder);
}

fs::path CheckpointFolder::rank_file(const fs::path& rank_folder, int rank) {
  return rank_folder / fmt::format("rank-{}.h5", rank);
}

bool CheckpointFolder::is_rank_folder(const fs::path& path) {
  const std::string suffix = path.extension();
  return suffix.starts_with(kRankFolderMark) && suffix.size() > kRankFolderMark.size() &&
         suffix.find_first_not_of("0123456789abcdef", kRankFolderMark.size()) == std::string::npos &&
         path.stem() == CheckpointFolder({}).file(iteration_in(path)).filename();
}

std::vector<fs::path> CheckpointFolder::all_files() const {
  std::vector<fs::path> files;
  for (const fs::path& path : entries_of(folder())) {
    const std::string whole = file(iteration_in(path));
    if (iteration_in(path) <= 0 || !path.native().starts_with(whole)) continue;
    if (path == whole || is_rank_folder(path) || is_left_over(std::string_view(path.native()).substr(whole.size())))
      files.push_back(path);
  }
  if (has_own_best_link()) files.push_back(best_link());
  return files;
}

std::vector<fs::path> CheckpointFolder::unused_rank_folders() const {
  std::vector<fs::path> folders = all_files();
  std::erase_if(folders, [&](const fs::path& path) {
    if (!is_rank_folder(path)) return true;
    const fs::path owner = file(iteration_in(path));
    try {
      return is_there(owner) && rank_folder(CheckpointReader(owner).header()) == path;
    } catch (const std::runtime_error&) {  // in doubt it stays, until its checkpoint goes
      return true;
    }
  });
  return folders;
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

CheckpointFolder::Newest CheckpointFolder::fall_back(Newest newest, const std::string& warning) const {
  newest.warnings.push_back(warning);
  newest.damaged.push_back(newest.path);
  return find_newest(std::move(newest));
}

CheckpointFolder::Newest CheckpointFolder::find_newest(Newest found) const {
  for (const std::int64_t iteration : newest_first()) {
    found.path = file(iteration);
    if (std::ranges::count(found.damaged, found.path) > 0) continue;
    try {
      found.checkpoint = std::make_unique<CheckpointReader>(found.path);
      found.checkpoint->verify();
      return found;
    } catch (const DamagedCheckpoint& damage) {
      found.warnings.emplace_back(damage.what());
      found.damaged.push_back(found.path);
    }
  }
  if (found.warnings.empty()) return {};
  reject(
      "no checkpoint is whole, so the run cannot go on: {}. Restore one from a backup, or start again with --overwrite",
      join(found.warnings, "; "));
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
