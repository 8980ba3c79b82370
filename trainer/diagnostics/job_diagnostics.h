#pragma once

#include "trainer/diagnostics/doctor/examination.h"
#include "trainer/diagnostics/profile/job_profiler.h"
#include "trainer/run/job.h"

namespace tutti {

// What every training job finds out about itself: the doctor's findings, and a profile if the run asks for one.
class JobDiagnostics : public JobObserver {
 public:
  explicit JobDiagnostics(Communicator& communicator) : communicator_(communicator) {}

  void on_planned(Session& session, const OpenedDevice& opened, std::vector<std::string>& notes) override;
  void on_start(Session& session, Listeners& listeners) override;
  void on_trained() override { examination_->end(); }
  void on_end(const Console& console, bool is_finished) override;

 private:
  Communicator& communicator_;
  std::string output_;
  std::unique_ptr<JobProfiler> profiler_;
  std::unique_ptr<doctor::Examination> examination_;
};

}  // namespace tutti
