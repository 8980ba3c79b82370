#pragma once

#include "io/console/console.h"
#include "trainer/run/open_device.h"
#include "trainer/run/output/output_folder.h"
#include "trainer/run/session.h"

namespace tutti {

// Follows a job from outside, as the profiler does. All ranks are called at the same points.
class JobObserver {
 public:
  virtual ~JobObserver() = default;

  // Before anything is allocated. Rank 0's notes are printed as training starts.
  virtual void on_planned(Session& /*session*/, const OpenedDevice& /*opened*/, std::vector<std::string>& /*notes*/) {}
  // Just before the first step, and just after the last. The listeners live until on_end has returned.
  virtual void on_start(Session& session, Listeners& listeners) = 0;
  virtual void on_trained() {}
  virtual void on_end(const Console& /*console*/, bool /*is_finished*/) {}
};

struct JobOptions {
  EarlierRun earlier_run = EarlierRun::go_on_if_same;
  DataSources sources;  // unless empty, these stand in for the run file's files
  std::vector<JobObserver*> observers;
};

enum class Outcome : std::uint8_t { done, interrupted };

// Collective. Reads a run file that all ranks must agree on.
RunSpec read_job_spec(Communicator& communicator, const std::string& run_file,
                      const std::vector<std::string>& overrides);

// Collective. A session with all around it: the output folder, resuming, logs, checkpoints and the final weights.
Outcome run_job(Communicator& communicator, RunSpec spec, JobOptions options);

}  // namespace tutti
