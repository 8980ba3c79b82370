#include "runtime/mpi/progress_thread.h"

#include "runtime/base/stopwatch.h"
#include "runtime/comm/route.h"

namespace tutti {
namespace {

// Each test makes one round of MPI's progress, which moves one fragment or one step of a handshake.
constexpr int kTestsBetweenNaps = 4;

}  // namespace

ProgressThread::ProgressThread(std::function<void(const Transfer&)> carry_out)
    : carry_out_(std::move(carry_out)), thread_([this] { work(); }) {}

ProgressThread::~ProgressThread() {
  finish();
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  to_thread_.notify_one();
  thread_.join();
}

void ProgressThread::start(const Transfer& transfer) {
  if (started_ - done_ == ring_.size()) finish();
  {
    const std::scoped_lock lock(mutex_);
    ring_[started_++ % ring_.size()] = transfer;
  }
  to_thread_.notify_one();
}

void ProgressThread::run(const Transfer& transfer) {
  finish();
  carry_out_(transfer);
}

void ProgressThread::finish() {
  if (!is_busy()) return;
  std::unique_lock lock(mutex_);
  is_awaited_ = true;
  to_thread_.notify_one();
  to_rank_.wait(lock, [this] { return !is_busy(); });
  is_awaited_ = false;
}

void ProgressThread::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    to_thread_.wait(lock, [this] { return is_busy() || is_closing_; });
    if (!is_busy()) return;
    const Transfer transfer = ring_[done_ % ring_.size()];
    lock.unlock();
    carry_out_(transfer);
    lock.lock();
    if (++done_ == started_) to_rank_.notify_one();
  }
}

bool ProgressThread::is_in_background() const { return std::this_thread::get_id() == thread_.get_id(); }

double ProgressThread::await(std::span<MPI_Request> requests) {
  const auto count = static_cast<int>(requests.size());
  for (bool naps = is_in_background(); naps;) {
    for (int test = 0, ended = 0; test < kTestsBetweenNaps; ++test) {
      MPI_Testall(count, requests.data(), &ended, MPI_STATUSES_IGNORE);
      if (ended != 0) return 0;
    }
    std::unique_lock lock(mutex_);
    naps = !to_thread_.wait_for(lock, kProgressNap, [this] { return is_awaited_; });
  }
  const Stopwatch held_up;
  MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
  return held_up.seconds();
}

}  // namespace tutti
