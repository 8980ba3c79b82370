#include "trainer/spec/schedule.h"

#include <cmath>
#include <numbers>

#include "runtime/base/error.h"

namespace tutti {
namespace {

ScheduleLength read_length(const Setting& setting, std::int64_t least) {
  Value& value = setting.value();
  const std::size_t unit = value.text.rfind("epoch");
  if (unit == std::string::npos || (value.text.substr(unit) != "epoch" && value.text.substr(unit) != "epochs")) {
    return {static_cast<double>(setting.integer(least))};
  }
  value.text.resize(unit);
  std::erase(value.text, ' ');
  const double epochs =
      setting.number({0, kLargestCount, least == 0, true, "a count of epochs, such as '3 epochs' or '0.5 epochs'"});
  value.text = fmt::format("{} epochs", epochs);
  return {epochs, true};
}

// The factor of a `step` schedule. The slack keeps rounding from putting a drop one step late.
double decay_at(const Schedule& schedule, std::int64_t step, RunSteps run) {
  const double slack = schedule.step_size.is_epochs ? 1e-6 : 0;
  return std::pow(schedule.gamma,
                  std::floor((static_cast<double>(step) + slack) / schedule.step_size.steps(run.per_epoch)));
}

}  // namespace

double Schedule::learning_rate(std::int64_t step, RunSteps run) const {
  const std::int64_t warm = std::llround(std::min(warmup.steps(run.per_epoch), 0x1p62));
  const bool warming = step < warm;
  const double progress = warming ? 0 : static_cast<double>(step - warm) / static_cast<double>(run.all - warm);
  double rate = peak;
  if (kind == Kind::step) rate = peak * decay_at(*this, step, run);
  if (kind == Kind::linear) rate = floor + (peak - floor) * (1 - progress);
  if (kind == Kind::cosine) rate = floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  return warming ? rate * static_cast<double>(step + 1) / static_cast<double>(warm) : rate;
}

void Schedule::check_lasts_until(std::int64_t step, RunSteps run, const std::string& run_file) const {
  constexpr double kVanished = 0.99e-6;
  if (kind != Kind::step || decay_at(*this, step, run) > kVanished) return;
  reject(
      "{}: schedule takes the rate below a millionth of optimizer.lr by step {} of {}, after which nothing is learnt. "
      "{}",
      run_file, step, run.all,
      step_size.is_epochs ? "Raise step_size or gamma"
                          : fmt::format("Its step_size counts optimizer steps, of which an epoch has {:.0f}; write "
                                        "'step_size: {} epochs' if you mean those, or raise gamma",
                                        run.per_epoch, step_size.count));
}

Schedule read_schedule(const Setting& setting, double learning_rate) {
  using Kind = Schedule::Kind;
  setting.allow({"type", "warmup", "step_size", "gamma", "min_lr"});
  Schedule schedule;
  schedule.peak = learning_rate;
  schedule.kind =
      setting.get("type", "constant")
          .choice<Kind>(
              {{"constant", Kind::constant}, {"step", Kind::step}, {"linear", Kind::linear}, {"cosine", Kind::cosine}});
  schedule.warmup = read_length(setting.get("warmup", "0"), 0);
  if (schedule.kind == Kind::constant) {
    setting.allow({"type", "warmup"});
  } else if (schedule.kind == Kind::step) {
    setting.allow({"type", "warmup", "step_size", "gamma"});
    schedule.step_size = read_length(setting.at("step_size"), 1);
    schedule.gamma = setting.get("gamma", "0.1").number(kPositive);
  } else {
    setting.allow({"type", "warmup", "min_lr"});
    const Setting floor = setting.get("min_lr", "0");
    schedule.floor = floor.number(kNotNegative);
    if (schedule.floor > learning_rate) floor.complain("is above optimizer.lr; lower it");
  }
  return schedule;
}

}  // namespace tutti
