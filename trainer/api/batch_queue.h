#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <future>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/base/range.h"

namespace tutti {

// Hands the samples of callers' requests to workers, in batches. A worker takes what waits at that moment, so requests
// merge only while all workers are busy, and none waits for company.
template <class Payload>
class BatchQueue {
  struct Request {
    Range untaken;
    std::int64_t unfinished;
    const Payload* payload;
    std::exception_ptr error;
    std::promise<void> done;
  };

 public:
  // Some samples of one request.
  struct Piece {
    const Payload* payload;
    Range samples;
    std::exception_ptr error;  // for the worker to set: it fails this request alone
    Request* request;
  };

  BatchQueue(std::int64_t most_samples, std::size_t most_waiting)
      : most_samples_(most_samples), most_waiting_(most_waiting) {}

  // Waits until all the samples, at least one, are finished, and throws the error of a piece that failed. Gives false
  // at once if the queue is full or closed.
  [[nodiscard]] bool submit(const Payload& payload, std::int64_t samples) {
    Request request{{0, samples}, samples, &payload, {}, {}};
    const std::future<void> done = request.done.get_future();
    {
      const std::scoped_lock lock(mutex_);
      if (closed_ || waiting_.size() >= most_waiting_) return false;
      waiting_.push_back(&request);
      changed_.notify_one();
    }
    done.wait();
    if (request.error) std::rethrow_exception(request.error);
    return true;
  }

  // Waits for work. Gives false once the queue is closed and all that it had accepted is taken.
  bool take(std::vector<Piece>& batch) {
    batch.clear();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
    for (std::int64_t room = most_samples_; room > 0 && !waiting_.empty(); room -= batch.back().samples.size()) {
      Request* request = waiting_.front();
      waiting_.pop_front();
      Range& untaken = request->untaken;
      batch.push_back({request->payload, {untaken.begin, std::min(untaken.end, untaken.begin + room)}, {}, request});
      untaken.begin = batch.back().samples.end;
      if (untaken.size() > 0) waiting_.push_back(request);  // so that a long one does not hold up the others
    }
    if (!waiting_.empty()) changed_.notify_one();
    return !batch.empty();
  }

  void finish(std::vector<Piece>& batch) {
    {
      const std::scoped_lock lock(mutex_);
      for (Piece& piece : batch) {
        Request& request = *piece.request;
        if (piece.error && !request.error) {
          request.error = piece.error;
          request.unfinished -= std::exchange(request.untaken, {}).size();
          std::erase(waiting_, &request);
        }
        piece.error = nullptr;
        request.unfinished -= piece.samples.size();
        if (request.unfinished > 0) piece.request = nullptr;
      }
    }
    // Outside the lock, which the callers may want again at once. The promise must outlive the caller's request.
    for (const Piece& piece : batch) {
      if (piece.request != nullptr) std::promise(std::move(piece.request->done)).set_value();
    }
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

  // Requests with samples that no worker has taken.
  [[nodiscard]] std::size_t waiting() const {
    const std::scoped_lock lock(mutex_);
    return waiting_.size();
  }

 private:
  std::int64_t most_samples_;
  std::size_t most_waiting_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request*> waiting_;
  bool closed_ = false;
};

}  // namespace tutti
