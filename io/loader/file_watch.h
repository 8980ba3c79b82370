#pragma once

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

  // The ranks that see the same files each watch a share of them.
  explicit FileWatch(const Sources& sources);

  // Once they are prepared. What is cached is out of a writer's reach.
  void keep_streamed(const std::vector<Split>& splits);

  // Rejects a file that has changed. Allocates nothing otherwise.
  void check() const;

  // The same, but so seldom that it takes no noticeable time, even if one rank watched all the files.
  void check_if_due();

 private:
  std::map<std::string, std::uint64_t> stamps_;
  int sharers_ = 1;
  Stopwatch since_checked_;
  double pause_seconds_ = 0;
};

}  // namespace tutti::io
