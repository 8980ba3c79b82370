#pragma once

#include "io/console/console.h"
#include "runtime/base/stopwatch.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

// Rank 0's account of the whole job: progress with the time left, validation, and the summary at the end.
class ProgressListener : public Listener {
 public:
  ProgressListener(Console& console, Range iterations, std::int64_t every)
      : console_(console), first_(iterations.begin), iterations_(iterations.end), every_(every) {}

  void on_iteration(const IterationReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void on_end(const EndReport& report) override;

 private:
  Console& console_;
  std::int64_t first_;
  std::int64_t iterations_;
  std::int64_t every_;
  std::optional<double> averaged_score_;
  std::array<NamedLoss, ops::kMostLosses> losses_{};
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

}  // namespace tutti
