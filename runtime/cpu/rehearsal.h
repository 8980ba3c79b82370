#pragma once

#include <functional>

namespace tutti::cpu {

// Shows how a larger team than the machine has would share the work. While it lives, the calling thread's kernels cut
// their work for `threads`, and the real team takes the parts in turns. Kernels that were prepared earlier must not run
// meanwhile, since their scratch is too small.
class Rehearsal {
 public:
  // CPU seconds of all parts, and those that the team could not overlap: serial work and each loop's largest part. That
  // part is counted and not timed: the longest of many timings would show mostly their noise.
  struct Work {
    double all = 0;
    double longest = 0;
  };

  explicit Rehearsal(int threads);
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;

  // Of the calling thread; null if it has none.
  static Rehearsal* current();

  [[nodiscard]] int threads() const { return threads_; }
  Work measure(const std::function<void()>& kernel);

  void run_parts(int parts, double largest, void (*call)(const void* body, int part), const void* body);

  // For a library that starts the team by itself, and is taken to share its work evenly.
  template <class Call>
  static void run_library(const Call& call) {
    Rehearsal* rehearsal = current();
    rehearsal == nullptr ? call() : rehearsal->run_evenly(std::cref(call));
  }

 private:
  void run_evenly(const std::function<void()>& call);

  int threads_;
  Work in_loops_;
  double own_in_loops_ = 0;  // the calling thread's time, waits included
};

}  // namespace tutti::cpu
