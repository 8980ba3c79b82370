#pragma once

#include <algorithm>

#include "runtime/base/stopwatch.h"

namespace tutti {

// Leaves out time in which the process was suspended, provided that it is read more often than twice a second.
class AwakeClock {
 public:
  double seconds() {
    constexpr double kLongestGap = 0.5;
    return seconds_ += std::min(since_reading_.lap(), kLongestGap);
  }

 private:
  Stopwatch since_reading_;
  double seconds_ = 0;
};

// Ends the job if a wait for other ranks passes the collective timeout. A Communicator that watches its own waits is
// also one of these, so that NCCL's can join them. Waits do not nest.
class WaitWatcher {
 public:
  virtual ~WaitWatcher() = default;
  virtual void begin_wait() noexcept = 0;
  virtual void end_wait() noexcept = 0;
};

class WatchedWait {
 public:
  // The watcher may be null.
  explicit WatchedWait(WaitWatcher* watcher) : watcher_(watcher) {
    if (watcher_ != nullptr) watcher_->begin_wait();
  }
  ~WatchedWait() {
    if (watcher_ != nullptr) watcher_->end_wait();
  }
  WatchedWait(const WatchedWait&) = delete;
  WatchedWait& operator=(const WatchedWait&) = delete;

 private:
  WaitWatcher* watcher_;
};

}  // namespace tutti
