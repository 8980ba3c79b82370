#pragma once

#include <vector>

#include "io/files/file.h"
#include "runtime/base/stopwatch.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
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
  MetricsListener(const std::filesystem::path& path, std::int64_t every, const StartReport& start);

  void on_iteration(const IterationReport& report) override;
  void on_validation(const ValidationReport& report) override;
  void on_checkpoint(const CheckpointReport& report) override;
  void flush() override { file_.sync(); }
  void on_end(const EndReport& report) override;

 private:
  io::OutputFile file_;
  std::int64_t every_;
  int rank_;
  Stopwatch since_flush_;

  // Every N-th iteration may always, or never, be one that averages. So thinned events carry means too.
  struct SinceLastEvent {
    double iterations = 0;
    double samples = 0;
    double sent_bytes = 0;
    Timing timing;
  } sums_;

  // These come seldom, and wait for the next event if their own iteration has none.
  std::optional<double> gradient_norm_;
  std::optional<double> update_norm_;
  std::optional<double> drift_;
};

}  // namespace tutti
