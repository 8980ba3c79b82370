#pragma once

#include "trainer/config/profile_config.h"
#include "trainer/config/run_config.h"
#include "trainer/listeners/console.h"
#include "trainer/profile/clock_offset.h"
#include "trainer/profile/summary.h"
#include "trainer/profile/tracer.h"

namespace tutti {

// One rank's part in `tutti train --profile`. All its methods are collective, and do nothing in a run without it.
class JobProfiler {
 public:
  // Before the run is prepared, while the device's memory is still free.
  JobProfiler(const RunConfig& config, Communicator& communicator, Device& device, const TrainingRun& run);

  // Just before training. The listeners must live until report() has returned.
  void listen(TrainingRun& run, Listeners& listeners);

  // After the listeners' on_end: prints the table and writes the files.
  void report(const Console& console);

 private:
  ProfileSummary summarize();

  Communicator& communicator_;
  Device& device_;
  std::string output_;
  std::optional<ProfileConfig> config_;
  Peak peak_;
  ClockOffset first_offset_;
  const OpProfiler* ops_ = nullptr;
  const Tracer* tracer_ = nullptr;
  std::int64_t wanted_in_trace_ = 0;
  TraceSize trace_size_;
};

}  // namespace tutti
