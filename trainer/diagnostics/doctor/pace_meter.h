#pragma once

#include <span>

#include "runtime/base/stopwatch.h"
#include "trainer/diagnostics/doctor/measurements.h"
#include "trainer/run/listeners/listener.h"

namespace tutti::doctor {

// Adds up a run's times in stretches of whole periods between averages, as under gradient accumulation or local SGD.
// When its room is full, stretches become twice as long.
class PaceMeter : public Listener {
 public:
  PaceMeter();

  void on_iteration(const IterationReport& report) override;
  void on_checkpoint(const CheckpointReport& report) override { checkpoint_pause_ += report.pause_seconds; }
  void on_end(const EndReport& /*report*/) override {}

  // Leaves out the start, while caches fill and pages are mapped.
  [[nodiscard]] Pace pace() const;

  // The first iteration's wait for data does not count.
  [[nodiscard]] bool has_run_for(double seconds) const;

  // In ETL and for checkpoints, from the very start.
  [[nodiscard]] double seconds_waited() const { return etl_seconds_ + checkpoint_pause_; }

 private:
  struct Stretch {
    Timing timing;
    io::LoadCost load;
    double iterations = 0;
    double samples = 0;
    double sent_bytes = 0;
    double faults = 0;
    double major_faults = 0;

    void add(const Stretch& other);
    [[nodiscard]] double rest() const { return timing.iteration - timing.etl - timing.sync; }
  };

  void close_stretch();
  static void find_stalls(std::span<const Stretch> stretches, Pace& pace);

  std::vector<Stretch> stretches_;
  Stretch open_;
  std::int64_t open_periods_ = 0;
  std::int64_t periods_each_ = 1;
  long faults_ = 0;
  long major_faults_ = 0;
  std::optional<Stopwatch> since_first_;
  double first_compute_ = 0;
  double etl_seconds_ = 0;
  double checkpoint_pause_ = 0;
};

}  // namespace tutti::doctor
