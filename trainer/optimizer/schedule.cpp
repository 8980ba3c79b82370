#include "trainer/optimizer/schedule.h"

#include <cmath>
#include <numbers>

namespace tutti {

double Schedule::learning_rate(std::int64_t step, std::int64_t steps) const {
  const bool warming = step < warmup;
  const double progress = warming ? 0 : static_cast<double>(step - warmup) / static_cast<double>(steps - warmup);
  const std::int64_t drops = step / step_size;
  double rate = peak;
  if (kind == Kind::step) rate = peak * std::pow(gamma, static_cast<double>(drops));
  if (kind == Kind::linear) rate = floor + (peak - floor) * (1 - progress);
  if (kind == Kind::cosine) rate = floor + (peak - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  return warming ? rate * static_cast<double>(step + 1) / static_cast<double>(warmup) : rate;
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
  schedule.warmup = setting.get("warmup", "0").integer(0);
  if (schedule.kind == Kind::constant) {
    setting.allow({"type", "warmup"});
  } else if (schedule.kind == Kind::step) {
    setting.allow({"type", "warmup", "step_size", "gamma"});
    schedule.step_size = setting.at("step_size").integer(1);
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
