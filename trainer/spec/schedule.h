#pragma once

#include <cstdint>

#include "io/formats/yaml/setting.h"

namespace tutti {

// In optimizer steps, or in epochs.
struct ScheduleLength {
  double count = 0;
  bool is_epochs = false;

  [[nodiscard]] double steps(double steps_per_epoch) const { return count * (is_epochs ? steps_per_epoch : 1); }
};

// A run's length in optimizer steps.
struct RunSteps {
  std::int64_t all = 1;
  double per_epoch = 1;
};

struct Schedule {
  enum class Kind : std::uint8_t { constant, step, linear, cosine };

  Kind kind = Kind::constant;
  double peak = 0;
  double floor = 0;
  ScheduleLength warmup;
  ScheduleLength step_size{1};
  double gamma = 1;

  // For optimizer step `step`, from 0.
  [[nodiscard]] double learning_rate(std::int64_t step, RunSteps run) const;

  // Rejects a rate that has all but vanished by this step.
  void check_lasts_until(std::int64_t step, RunSteps run, const std::string& run_file) const;
};

Schedule read_schedule(const Setting& setting, double learning_rate);

}  // namespace tutti
