#pragma once

#include <optional>

#include "runtime/base/stopwatch.h"

namespace tutti {

// From now on USR1, TERM, INT, HUP and a write to a closed pipe only ask this rank to stop. A second INT ends the
// process.
void catch_stop_signals();

// For a run that has no checkpoint to write: gives the signals their default effect again, also one that has come.
void release_stop_signals();

// In place of a signal, for a program that keeps those to itself. Safe in a signal handler.
void set_program_stop(bool wanted);

bool has_stop_signal();

// While it lives, looking through the data and caching it fail a little after a signal. A start that is about to end
// gets to its first checkpoint instead, which keeps what it has measured.
class InterruptibleStart {
 public:
  InterruptibleStart();
  ~InterruptibleStart();
  InterruptibleStart(const InterruptibleStart&) = delete;
  InterruptibleStart& operator=(const InterruptibleStart&) = delete;

  // Null unless that has happened on this rank.
  [[nodiscard]] static const char* reason();
};

// Whether this rank wants the job to stop, and why.
class StopRequests {
 public:
  // Also takes the end of a Slurm job from the environment.
  explicit StopRequests(std::optional<double> time_limit);

  // Null for no. To be asked once a period: it stops early enough for the slowest period so far, and a checkpoint.
  const char* reason(double checkpoint_seconds);

  // Starting up does not count as a period.
  void start_first_period() { since_asked_.lap(); }

 private:
  std::optional<double> time_limit_;
  std::optional<double> slurm_limit_;
  Stopwatch since_start_;
  Stopwatch since_asked_;
  double longest_period_ = 0;
};

}  // namespace tutti
