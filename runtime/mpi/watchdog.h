#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "runtime/comm/watched_wait.h"

namespace tutti {

// The rank's main thread marks its waits here. That reads no clock, so a collective pays two plain stores.
class Waits {
 public:
  void begin() noexcept { marks_.store(marks() + 1, std::memory_order_relaxed); }
  void end() noexcept { begin(); }

  // Odd during a wait.
  [[nodiscard]] std::uint64_t marks() const { return marks_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> marks_{0};
};

// Times the current wait from another thread, from when it first sees it.
class WaitTimer {
 public:
  explicit WaitTimer(const Waits& waits) : waits_(waits) {}

  // 0 outside a wait.
  double waited(double now);

 private:
  const Waits& waits_;
  std::uint64_t marks_ = 0;
  double began_ = 0;
};

// Ends this process when a wait passes the timeout and no roll call is at work: while MPI starts or stops, where it
// allows no second thread, or when it has jammed. It never calls MPI, so nothing can hold it up.
class Watchdog {
 public:
  explicit Watchdog(int rank);

  Waits& waits() { return waits_; }

  // Holds it back for a few seconds.
  void reassure() { reassured_.store(true, std::memory_order_relaxed); }

 private:
  void tick();

  int rank_;
  Waits waits_;
  std::atomic<bool> reassured_{false};
  AwakeClock clock_;
  WaitTimer timer_{waits_};
  double held_until_ = 0;
  std::jthread thread_;  // last, since it uses all the above
};

}  // namespace tutti
