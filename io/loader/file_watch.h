#pragma once

#include <array>
#include <map>
#include <string>

#include "io/loader/split.h"
#include "runtime/base/stopwatch.h"

namespace tutti::io {

// Notices data files that are written to or replaced while in use. Readers know each dataset's place in its file from
// the start, and would take whatever lies there now for samples.
class FileWatch {
 public:
  FileWatch() = default;

  // A node's ranks each watch a share of the files.
  FileWatch(const Sources& sources, RankPlace place);

  // Once they are prepared. What is cached is out of a writer's reach.
  void keep_streamed(const std::vector<Split>& splits);

  // Rejects a file that has changed. Allocates nothing otherwise.
  void check() const;

  // The same, but so seldom that it takes no noticeable time.
  void check_if_due();

 private:
  using Stamp = std::array<std::int64_t, 4>;

  static std::optional<Stamp> stamp_of(const std::string& path);

  std::map<std::string, Stamp> stamps_;
  Stopwatch since_checked_;
  double pause_seconds_ = 0;
};

}  // namespace tutti::io
