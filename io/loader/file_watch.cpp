#include "io/loader/file_watch.h"

#include <set>

#include "io/formats/arrays/plain_file.h"
#include "runtime/base/text.h"

namespace tutti::io {

FileWatch::FileWatch(const Sources& sources) {
  for (const auto& source : sources) {
    const auto [own, sharers] = source->sharers();
    sharers_ = std::max(sharers_, sharers);
    for (const Variable& variable : source->variables()) {
      for (const Part& part : variable.parts()) {
        const StoredArray& array = part.array;
        if (array.stamp != 0 && std::cmp_equal(stable_hash(array.file) % sharers, own))
          stamps_.emplace(array.file, array.stamp);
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
  for (const auto& [file, stamp] : stamps_) require_stamp(file, stamp);
}

void FileWatch::check_if_due() {
  if (stamps_.empty() || since_checked_.seconds() < pause_seconds_) return;
  since_checked_.lap();
  check();
  pause_seconds_ = std::max(1.0, 1000.0 * sharers_ * since_checked_.lap());
}

}  // namespace tutti::io
