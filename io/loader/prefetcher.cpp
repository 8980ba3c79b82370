#include "io/loader/prefetcher.h"

#include "io/loader/loader_thread.h"

namespace tutti::io {

Prefetcher::Prefetcher(BatchSource& source, std::size_t depth, Device& device, std::int64_t first)
    : source_(source), ring_(depth), filled_(first), popped_(first) {
  for (Batch& batch : ring_) batch = source.make_batch(device);
  thread_ = start_loader_thread<std::thread>([this] { fill_ring(); });
}

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

const Batch& Prefetcher::front() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return filled_ > popped_ || error_; });
  if (filled_ == popped_) std::rethrow_exception(error_);
  return ring_[popped_ % ring_.size()];
}

void Prefetcher::pop() {
  {
    const std::scoped_lock lock(mutex_);
    ++popped_;
  }
  changed_.notify_one();
}

void Prefetcher::fill_ring() {
  std::unique_lock lock(mutex_);
  while (!error_) {
    changed_.wait(lock, [&] { return stopping_ || filled_ - popped_ < ring_.size(); });
    if (stopping_) return;
    lock.unlock();
    try {
      source_.fill(static_cast<std::int64_t>(filled_), ring_[filled_ % ring_.size()]);
      lock.lock();
      ++filled_;
    } catch (const std::exception&) {
      lock.lock();
      error_ = std::current_exception();
    }
    changed_.notify_one();
  }
}

}  // namespace tutti::io
