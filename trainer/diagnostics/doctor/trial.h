#pragma once

#include "runtime/comm/reusing_communicator.h"
#include "trainer/diagnostics/doctor/examination.h"
#include "trainer/diagnostics/doctor/trial_data.h"

namespace tutti::doctor {

// Short runs of a job, one after another, that learn and write nothing. All methods are collective.
class Trial {
 public:
  // A run can end only with a period. What a longer one would save is worked out.
  static constexpr std::int64_t kLongestPeriod = 8;

  // Rejects what training would, as far as that shows without reading all the data.
  Trial(RunSpec spec, Communicator& communicator, double seconds);

  // Trains as the run file says.
  Measurements examine();

  // Samples a second with these --set flags, on cached data. Absent if they cannot be run.
  std::optional<double> speed_with(const std::vector<std::string>& overrides);

  // The largest batch that speed_with() has the samples for.
  [[nodiscard]] std::int64_t largest_batch() const;

  [[nodiscard]] double seconds() const { return seconds_; }
  Communicator& communicator() { return communicator_; }

 private:
  void measure_data_on_a_part();
  [[nodiscard]] RunSpec trial_spec(const std::vector<std::string>& overrides) const;
  std::vector<OpTime> time_ops(Session& run, const Measurements& so_far);

  RunSpec spec_;  // with what the trial has measured and chosen
  ReusingCommunicator communicator_;
  double seconds_;
  OpenedDevice opened_;
  std::unique_ptr<Examination> examination_;
  TrialData data_;
  bool is_slow_to_draw_ = false;
};

}  // namespace tutti::doctor
