#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "io/loader/batch.h"

namespace tutti::io {

// Keeps a ring of batches filled, in order from batch `first`, on a thread of its own.
class Prefetcher {
 public:
  Prefetcher(BatchSource& source, std::size_t depth, Device& device, std::int64_t first = 0);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // Waits for the next batch. If filling it failed, throws that error, so one in a batch that is never used is
  // harmless.
  const Batch& front();

  // Hands that batch back to be filled again.
  void pop();

 private:
  void fill_ring();

  BatchSource& source_;
  std::vector<Batch> ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t filled_;
  std::size_t popped_;
  bool stopping_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace tutti::io
