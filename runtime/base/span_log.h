#pragma once

#include <cstddef>
#include <initializer_list>
#include <vector>

namespace tutti {

// On the clock that all threads and processes of a host share.
double steady_seconds();

// What a thread did for a stretch of time. The texts are literals.
struct Span {
  const char* role;  // the thread's
  int thread;
  const char* name;
  double begin, end;
};

struct SpanPart {
  const char* name;
  double seconds;
};

// This thread has just done these, one after the other. Only a relaxed load, unless a SpanLog is open.
void log_spans(const char* role, std::initializer_list<SpanPart> parts);

// Takes the spans of all threads while it is open, as far as it has room. One is open at a time.
class SpanLog {
 public:
  explicit SpanLog(std::size_t room) : room_(room) { spans_.reserve(room); }
  ~SpanLog() { close(); }
  SpanLog(const SpanLog&) = delete;
  SpanLog& operator=(const SpanLog&) = delete;

  void open();
  void close();

  // Once it is closed.
  [[nodiscard]] const std::vector<Span>& spans() const { return spans_; }
  [[nodiscard]] std::size_t dropped() const { return dropped_; }

 private:
  friend void log_spans(const char* role, std::initializer_list<SpanPart> parts);

  std::size_t room_;
  std::vector<Span> spans_;
  std::size_t dropped_ = 0;
};

}  // namespace tutti
