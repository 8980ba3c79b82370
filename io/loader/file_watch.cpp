#include "io/loader/file_watch.h"

#include <sys/stat.h>

#include <cerrno>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {

FileWatch::FileWatch(const Sources& sources, RankPlace place) {
  for (const auto& source : sources) {
    if (source->supplier() != nullptr) continue;
    for (const Variable& variable : source->variables()) {
      for (const Part& part : variable.parts()) {
        const std::string& file = part.array.file;
        if (std::cmp_not_equal(stable_hash(file) % place.local_ranks, place.local_rank) || stamps_.contains(file))
          continue;
        if (const std::optional<Stamp> stamp = stamp_of(file)) stamps_[file] = *stamp;
      }
    }
  }
}

void FileWatch::keep_streamed(const std::vector<Split>& splits) {
  std::set<std::string_view> streamed;
  for (const Split& split : splits) {
    for (std::size_t field = 0; field < split.fields().size(); ++field) {
      if (split.is_cached(field)) continue;
      for (const Variable& variable : split.fields()[field].source().variables()) {
        for (const Part& part : variable.parts()) streamed.insert(part.array.file);
      }
    }
  }
  std::erase_if(stamps_, [&](const auto& entry) { return !streamed.contains(entry.first); });
}

void FileWatch::check() const {
  for (const auto& [file, stamp] : stamps_) {
    if (stamp_of(file).value_or(stamp) == stamp) continue;
    reject(
        "the data file '{}' was changed, replaced or removed while it was being read. Leave data files alone while "
        "they are in use",
        file);
  }
}

void FileWatch::check_if_due() {
  if (stamps_.empty() || since_checked_.seconds() < pause_seconds_) return;
  since_checked_.lap();
  check();
  pause_seconds_ = std::max(1.0, 1000 * since_checked_.lap());
}

// Zeros for a file that is gone, and nothing if the file system does not say.
std::optional<FileWatch::Stamp> FileWatch::stamp_of(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return errno == ENOENT ? std::optional(Stamp{}) : std::nullopt;
  return Stamp{static_cast<std::int64_t>(file.st_ino), file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
}

}  // namespace tutti::io
