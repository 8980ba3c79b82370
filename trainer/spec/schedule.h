#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "trainer/spec/optimizer_spec.h"

namespace tutti {

// In steps, or in epochs.
struct ScheduleLength {
  double count = 0;
  bool is_epochs = false;

  [[nodiscard]] double steps(double steps_per_epoch) const { return count * (is_epochs ? steps_per_epoch : 1); }
  // How often it fits into `step`. The slack keeps rounding from putting an end one step late.
  [[nodiscard]] double times_in(std::int64_t step, double steps_per_epoch) const {
    return (static_cast<double>(step) + (is_epochs ? 1e-6 : 0)) / steps(steps_per_epoch);
  }
};

// "500" or "0.5 epochs"
ScheduleLength read_length(const Setting& setting, std::int64_t least);

// A run's length in optimizer steps.
struct RunSteps {
  std::int64_t all = 1;
  double per_epoch = 1;
};

// When a `plateau` schedule cuts the rate. The counts are of validations.
struct PlateauRule {
  std::int64_t patience = 0;
  std::int64_t cooldown = 0;
  double threshold = 0;  // the share of the best value that a gain must exceed
};

struct Schedule {
  enum class Kind : std::uint8_t {
    constant,
    step,
    milestones,
    exponential,
    linear,
    cosine,
    cosine_restarts,
    wsd,
    one_cycle,
    plateau
  };
  // How a value goes from one level to another.
  enum class Curve : std::uint8_t { linear, cosine, sqrt };

  struct OneCycle {
    double rising_share = 0;
    double first_rate = 0;
    std::optional<std::pair<double, double>> momenta;  // at the peak, and at both ends
  };

  Kind kind = Kind::constant;
  double peak = 0;
  double floor = 0;
  Curve curve = Curve::cosine;
  ScheduleLength warmup;
  ScheduleLength length{1};  // the step size, the first period, or the decay of `wsd`
  std::vector<ScheduleLength> milestones;
  double gamma = 1;
  double period_factor = 1;
  OneCycle cycle;
  PlateauRule plateau;

  // For optimizer step `step`, from 0. `plateau_scale` is the share of the peak that the cuts have left.
  [[nodiscard]] double learning_rate(std::int64_t step, RunSteps run, double plateau_scale = 1) const;
  // Absent if the optimizer keeps its own.
  [[nodiscard]] std::optional<double> momentum(std::int64_t step, RunSteps run) const;

  [[nodiscard]] bool follows_run_length() const {
    return kind == Kind::linear || kind == Kind::cosine || kind == Kind::wsd || kind == Kind::one_cycle;
  }

  // Rejects a rate that has all but vanished by this step, and phases that do not fit into the run.
  void check_lasts_until(std::int64_t step, RunSteps run, const std::string& run_file) const;
};

Schedule read_schedule(const Setting& setting, const OptimizerSpec& optimizer);

}  // namespace tutti
