#pragma once

#include <optional>

#include "runtime/cpu/host_watch.h"
#include "trainer/diagnostics/doctor/job_facts.h"
#include "trainer/diagnostics/doctor/pace_meter.h"

namespace tutti::doctor {

// Measures one rank's part in a run, from outside its steps.
class Examination {
 public:
  // Before the run is prepared.
  Examination(const OpenedDevice& opened, const Session& run) : own(job_facts(opened, run)) {}

  // Just before a prepared run trains with these listeners, and just after, while they still live.
  const PaceMeter& begin(const Session& run, Listeners& listeners);
  void end();

  // Collective.
  [[nodiscard]] Measurements of_all_ranks(Communicator& communicator) const;

  Measurements own;

 private:
  const PaceMeter* meter_ = nullptr;
  std::optional<CpuWatch> cpu_;
  RankPlace place_;
};

// Collective. Leaves the findings so far in the output folder, and gives rank 0 a text for the largest, if there is
// one.
std::string record_findings(const Examination& examination, Communicator& communicator, const std::string& output);

}  // namespace tutti::doctor
