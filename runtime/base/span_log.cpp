#include "runtime/base/span_log.h"

#include <atomic>
#include <chrono>
#include <mutex>

namespace tutti {
namespace {

std::mutex log_mutex;
std::atomic<SpanLog*> open_log = nullptr;  // changes only under the mutex
int threads_seen = 0;

}  // namespace

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void log_spans(const char* role, std::initializer_list<SpanPart> parts) {
  if (open_log.load(std::memory_order_relaxed) == nullptr) return;
  double time = steady_seconds();
  for (const SpanPart& part : parts) time -= part.seconds;

  const std::scoped_lock lock(log_mutex);
  SpanLog* const log = open_log;
  if (log == nullptr) return;
  thread_local const int thread = threads_seen++;
  for (const SpanPart& part : parts) {
    if (part.seconds <= 0) continue;
    if (log->spans_.size() < log->room_) {
      log->spans_.push_back({role, thread, part.name, time, time + part.seconds});
    } else {
      ++log->dropped_;
    }
    time += part.seconds;
  }
}

void SpanLog::open() {
  const std::scoped_lock lock(log_mutex);
  open_log = this;
}

void SpanLog::close() {
  const std::scoped_lock lock(log_mutex);
  if (open_log == this) open_log = nullptr;
}

}  // namespace tutti
