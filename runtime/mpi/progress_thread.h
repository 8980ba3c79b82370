#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <thread>

#include "runtime/comm/transport.h"

namespace tutti {

// Carries out transfers on a thread of its own while the rank computes. MPI moves data only within its calls, and its
// own waits spin, which would take half of a core. So this thread naps between polls until the rank waits for it.
class ProgressThread {
 public:
  explicit ProgressThread(std::function<void(const Transfer&)> carry_out);
  ~ProgressThread();
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  // For the rank's main thread.
  void start(const Transfer& transfer);
  void run(const Transfer& transfer);
  void finish();
  [[nodiscard]] bool is_busy() const { return done_.load() != started_; }

  // For whichever thread carries out a transfer. Gives the seconds of it for which the main thread was held up.
  double await(std::span<MPI_Request> requests);
  [[nodiscard]] bool is_in_background() const;

 private:
  void work();

  std::function<void(const Transfer&)> carry_out_;
  std::array<Transfer, 1024> ring_;
  std::size_t started_ = 0;
  std::atomic<std::size_t> done_ = 0;
  bool is_awaited_ = false;
  bool is_closing_ = false;
  std::mutex mutex_;
  std::condition_variable to_thread_;
  std::condition_variable to_rank_;
  std::thread thread_;  // last, since it uses all the above
};

}  // namespace tutti
