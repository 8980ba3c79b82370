#pragma once

#include "io/console/console.h"
#include "runtime/cpu/rehearsal.h"
#include "trainer/diagnostics/profile/summary.h"
#include "trainer/diagnostics/profile/trace_file.h"
#include "trainer/spec/profile_spec.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// One rank's part in `tutti train --profile`. All its methods are collective, and do nothing in a run without it.
class JobProfiler {
 public:
  // Before the run is prepared, while the device's memory is still free.
  JobProfiler(Session& run, Communicator& communicator);

  // Just before training. The listeners must live until report() has returned.
  void listen(Session& run, Listeners& listeners);

  // After the listeners' on_end: prints the table and writes the files.
  void report(const Console& console);

 private:
  Communicator& communicator_;
  Device& device_;
  std::string output_;
  std::optional<ProfileSpec> spec_;
  Peak peak_;
  std::optional<cpu::Rehearsal> rehearsal_;
  ClockOffset first_offset_;
  const OpProfiler* ops_ = nullptr;
  const Tracer* tracer_ = nullptr;
  std::int64_t wanted_in_trace_ = 0;
  TraceSize trace_size_;
};

}  // namespace tutti
