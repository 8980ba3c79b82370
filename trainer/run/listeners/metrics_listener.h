#pragma once

#include <vector>

#include "io/files/file.h"
#include "runtime/base/stopwatch.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "trainer/run/listeners/cadence.h"
#include "trainer/run/listeners/listener.h"

namespace tutti {

struct StartReport {
  RankPlace place;
  std::vector<DeviceFact> facts;
  std::size_t arena_bytes = 0;
  bool shared_memory = false;
  std::int64_t resumed_from = 0;
  std::int64_t planned_iterations = 0;
  std::int64_t train_samples = 0;
  std::int64_t batch_size = 0;
  std::int64_t parameters = 0;
};

// Cuts from a metrics file what its job wrote after the checkpoint at `start`, which a resumed job writes again.
void rewind_metrics(const std::filesystem::path& path, const io::Progress& start);

// Appends to one rank's metrics file: a JSON object a line.
class MetricsListener : public Listener {
 public:
  MetricsListener(const std::filesystem::path& path, Cadence cadence, const StartReport& start);

  void on_iteration(const IterationReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void on_checkpoint(const CheckpointReport& report) override;
  void flush() override { file_.sync(); }
  void on_end(const EndReport& report) override;

 private:
  void take(const IterationReport& report);
  void write_iteration();

  io::OutputFile file_;
  Cadence cadence_;
  int rank_;
  Stopwatch since_flush_;

  // Every N-th iteration may always, or never, be one that averages. So thinned events carry means too.
  struct SinceLastEvent {
    std::int64_t iterations = 0;
    double samples = 0;
    double sent_bytes = 0;
    Timing timing;
    double longest = 0;
    std::int64_t slowest_iteration = 0;  // by this rank's own work, since one rank's delay lengthens the steps of all
    Timing slowest;
  } sums_;

  // With the latest of the figures that come seldom, which wait for the next event if their own iteration has none.
  IterationReport latest_;
  std::array<NamedLoss, ops::kMostLosses> losses_{};
};

}  // namespace tutti
