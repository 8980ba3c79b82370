#include "trainer/spec/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/base/error.h"

namespace tutti {
namespace {

using ScheduleKind = Schedule::Kind;

std::int64_t whole_steps(const ScheduleLength& length, RunSteps run) {
  return std::llround(std::min(length.steps(run.per_epoch), 0x1p62));
}

double along_curve(Schedule::Curve curve, double from, double to, double progress) {
  if (curve == Schedule::Curve::cosine) return to + (from - to) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  return to + (from - to) * (1 - (curve == Schedule::Curve::sqrt ? std::sqrt(progress) : progress));
}

// The factor of a schedule that multiplies the rate by gamma as time goes on, and else 1.
double decay_at(const Schedule& schedule, std::int64_t step, RunSteps run) {
  const auto is_past = [&](const ScheduleLength& milestone) { return milestone.times_in(step, run.per_epoch) >= 1; };
  switch (schedule.kind) {
    case ScheduleKind::step:
      return std::pow(schedule.gamma, std::floor(schedule.length.times_in(step, run.per_epoch)));
    case ScheduleKind::exponential:
      return std::pow(schedule.gamma, static_cast<double>(step) / schedule.length.steps(run.per_epoch));
    case ScheduleKind::milestones:
      return std::pow(schedule.gamma, static_cast<double>(std::ranges::count_if(schedule.milestones, is_past)));
    default:
      return 1;
  }
}

// How far the rate has come on its way down to the floor, from 0 towards 1.
double descent_at(const Schedule& schedule, std::int64_t step, RunSteps run) {
  const std::int64_t length = std::max<std::int64_t>(1, whole_steps(schedule.length, run));
  const std::int64_t start = schedule.kind == ScheduleKind::wsd ? run.all - length : whole_steps(schedule.warmup, run);
  if (step < start) return 0;
  auto done = static_cast<double>(step - start);
  if (schedule.kind != ScheduleKind::cosine_restarts) return done / static_cast<double>(run.all - start);
  auto period = static_cast<double>(length);
  if (schedule.period_factor == 1) done = std::fmod(done, period);
  while (done >= period) {
    done -= period;
    period *= schedule.period_factor;
  }
  return done / period;
}

// As in PyTorch, the last step of each phase reaches its level.
double along_cycle(const Schedule& schedule, std::int64_t step, RunSteps run, double first, double top, double last) {
  const auto now = static_cast<double>(step);
  const double turn = schedule.cycle.rising_share * static_cast<double>(run.all) - 1;
  if (now <= turn) return along_curve(schedule.curve, first, top, turn > 0 ? now / turn : 1);
  return along_curve(schedule.curve, top, last, (now - turn) / (static_cast<double>(run.all - 1) - turn));
}

void read_floor(const Setting& setting, Schedule& schedule) {
  const Setting floor = setting.get("min_lr", "0");
  schedule.floor = floor.number(kNotNegative);
  if (schedule.floor > schedule.peak) floor.complain("is above optimizer.lr; lower it");
}

void read_one_cycle(const Setting& setting, const math::OptimizerSettings& rule, Schedule& schedule) {
  constexpr Bounds kDivisor{1, kUnbounded, true, false, "a number of at least 1"};
  schedule.cycle.rising_share = setting.get("pct_start", "0.3").number(kBetweenZeroAndOne);
  schedule.cycle.first_rate = schedule.peak / setting.get("div_factor", "25").number(kDivisor);
  schedule.floor = schedule.cycle.first_rate / setting.get("final_div_factor", "10000").number(kPositive);
  schedule.curve =
      setting.get("anneal_strategy", "cos")
          .choice<Schedule::Curve>({{"cos", Schedule::Curve::cosine}, {"linear", Schedule::Curve::linear}});
  const Setting cycles = setting.get("cycle_momentum", "true");
  if (!cycles.boolean()) {
    for (const char* key : {"base_momentum", "max_momentum"}) {
      if (const auto given = setting.find(key)) given->complain("needs 'cycle_momentum: true'");
    }
    return;
  }
  if ((rule.kind == math::OptimizerKind::sgd || rule.kind == math::OptimizerKind::rmsprop) && rule.momentum == 0) {
    cycles.complain("has no momentum to cycle. Set optimizer.momentum above 0, or 'cycle_momentum: false'");
  }
  schedule.cycle.momenta = {setting.get("base_momentum", "0.85").number(kBetweenZeroAndOne),
                            setting.get("max_momentum", "0.95").number(kBetweenZeroAndOne)};
}

}  // namespace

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

double Schedule::learning_rate(std::int64_t step, RunSteps run, double plateau_scale) const {
  double rate = peak * decay_at(*this, step, run);
  if (kind == Kind::plateau) {
    rate = std::max(floor, peak * plateau_scale);
  } else if (kind == Kind::one_cycle) {
    rate = along_cycle(*this, step, run, cycle.first_rate, peak, floor);
  } else if (follows_run_length() || kind == Kind::cosine_restarts) {
    rate = along_curve(curve, peak, floor, descent_at(*this, step, run));
  }
  const std::int64_t warm = whole_steps(warmup, run);
  return step < warm ? rate * static_cast<double>(step + 1) / static_cast<double>(warm) : rate;
}

std::optional<double> Schedule::momentum(std::int64_t step, RunSteps run) const {
  if (!cycle.momenta) return std::nullopt;
  const auto [at_peak, at_ends] = *cycle.momenta;
  return along_cycle(*this, step, run, at_ends, at_peak, at_ends);
}

void Schedule::check_lasts_until(std::int64_t step, RunSteps run, const std::string& run_file) const {
  if (kind == Kind::wsd && whole_steps(length, run) > run.all - whole_steps(warmup, run)) {
    reject(
        "{}: schedule has {} steps of warmup and {} of decay, but the run has only {}. Shorten them, or train longer",
        run_file, whole_steps(warmup, run), whole_steps(length, run), run.all);
  }
  constexpr double kVanished = 0.99e-6;
  if (decay_at(*this, step, run) > kVanished) return;
  const char* key = kind == Kind::milestones ? "milestones" : "step_size";
  const ScheduleLength first = kind == Kind::milestones ? milestones.front() : length;
  reject(
      "{}: schedule takes the rate below a millionth of optimizer.lr by step {} of {}, after which nothing is learnt. "
      "{}",
      run_file, step, run.all,
      first.is_epochs ? fmt::format("Raise {} or gamma", key)
                      : fmt::format("Its {0} counts optimizer steps, of which an epoch has {1:.0f}; write '{0}: {2} "
                                    "epochs' if you mean those, or raise gamma",
                                    key, run.per_epoch, first.count));
}

Schedule read_schedule(const Setting& setting, const OptimizerSpec& optimizer) {
  using enum Schedule::Kind;
  using Curve = Schedule::Curve;
  setting.allow({"type",          "warmup",       "step_size",        "gamma",           "min_lr",
                 "milestones",    "period",       "period_factor",    "decay",           "shape",
                 "pct_start",     "div_factor",   "final_div_factor", "anneal_strategy", "cycle_momentum",
                 "base_momentum", "max_momentum", "factor",           "patience",        "cooldown",
                 "threshold"});
  Schedule schedule;
  schedule.peak = optimizer.learning_rate;
  schedule.kind = setting.get("type", "constant")
                      .choice<ScheduleKind>({{"constant", constant},
                                             {"step", step},
                                             {"milestones", milestones},
                                             {"exponential", exponential},
                                             {"linear", linear},
                                             {"cosine", cosine},
                                             {"cosine_restarts", cosine_restarts},
                                             {"wsd", wsd},
                                             {"one_cycle", one_cycle},
                                             {"plateau", plateau}});
  if (schedule.kind != one_cycle) schedule.warmup = read_length(setting.get("warmup", "0"), 0);
  switch (schedule.kind) {
    case constant:
      setting.allow({"type", "warmup"});
      break;
    case step:
    case exponential:
      setting.allow({"type", "warmup", "step_size", "gamma"});
      schedule.length = read_length(setting.at("step_size"), 1);
      schedule.gamma = (schedule.kind == step ? setting.get("gamma", "0.1") : setting.at("gamma")).number(kPositive);
      break;
    case milestones:
      setting.allow({"type", "warmup", "milestones", "gamma"});
      for (const Setting& each : setting.at("milestones").one_or_more()) {
        schedule.milestones.push_back(read_length(each, 1));
        // In [30, 60, 80 epochs], the first two would count steps.
        if (schedule.milestones.back().is_epochs != schedule.milestones.front().is_epochs)
          each.complain("has another unit than the first milestone. Write 'epochs' after each, or after none");
      }
      schedule.gamma = setting.get("gamma", "0.1").number(kPositive);
      break;
    case linear:
    case cosine:
      setting.allow({"type", "warmup", "min_lr"});
      schedule.curve = schedule.kind == linear ? Curve::linear : Curve::cosine;
      read_floor(setting, schedule);
      break;
    case cosine_restarts:
      setting.allow({"type", "warmup", "period", "period_factor", "min_lr"});
      schedule.length = read_length(setting.at("period"), 1);
      schedule.period_factor = static_cast<double>(setting.get("period_factor", "1").integer(1));
      read_floor(setting, schedule);
      break;
    case wsd:
      setting.allow({"type", "warmup", "decay", "shape", "min_lr"});
      schedule.length = read_length(setting.at("decay"), 1);
      schedule.curve =
          setting.get("shape", "linear")
              .choice<Curve>({{"linear", Curve::linear}, {"cosine", Curve::cosine}, {"sqrt", Curve::sqrt}});
      read_floor(setting, schedule);
      break;
    case one_cycle:
      setting.allow({"type", "pct_start", "div_factor", "final_div_factor", "anneal_strategy", "cycle_momentum",
                     "base_momentum", "max_momentum"});
      read_one_cycle(setting, optimizer.rule, schedule);
      break;
    case plateau:
      setting.allow({"type", "warmup", "factor", "patience", "cooldown", "threshold", "min_lr"});
      schedule.gamma = setting.get("factor", "0.1").number(kBetweenZeroAndOne);
      schedule.plateau = {setting.get("patience", "10").integer(0), setting.get("cooldown", "0").integer(0),
                          setting.get("threshold", "0.0001").number(kBelowOne)};
      read_floor(setting, schedule);
      break;
  }
  return schedule;
}

}  // namespace tutti
