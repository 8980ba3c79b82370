#include "trainer/spec/checkpoint_spec.h"

#include <array>
#include <charconv>
#include <cmath>

namespace tutti {
namespace {

bool has_unit(const Setting& setting) {
  const std::string& text = setting.value().text;
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text.back())) != 0;
}

// "90s", "10min", "1h30min"
double read_duration(const Setting& setting) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"sec", 1}, {"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  std::string text = setting.text();
  std::erase(text, ' ');
  double seconds = 0;
  for (std::string_view rest = text; !rest.empty();) {
    double amount = -1;
    rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), amount).ptr - rest.data());
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& each) { return rest.starts_with(each.first); });
    if (amount < 0 || unit == kUnits.end()) {
      seconds = 0;
      break;
    }
    seconds += amount * unit->second;
    rest.remove_prefix(unit->first.size());
  }
  if (seconds <= 0 || !std::isfinite(seconds)) {
    setting.complain("is '" + setting.text() +
                     "', but a duration is above 0 and has a unit, as in 90s, 10min or 1h30min");
  }
  return seconds;
}

}  // namespace

CheckpointSpec read_checkpoint(const Setting& run) {
  const Setting checkpoint = run.get("checkpoint", "{}");
  if (Value& value = checkpoint.value(); value.kind == Value::Kind::scalar) {
    if (!checkpoint.boolean()) return {};
    value = Value::empty(Value::Kind::map, value.where, value.key);
  }
  checkpoint.allow({"every", "keep", "keep_best"});
  CheckpointSpec spec{.enabled = true};
  if (const Setting every = checkpoint.get("every", "10min"); has_unit(every)) {
    spec.every_seconds = read_duration(every);
  } else {
    spec.every_iterations = every.integer(1);
  }
  spec.keep = checkpoint.get("keep", "3").integer(1);
  spec.keep_best = checkpoint.get("keep_best", "true").boolean();
  return spec;
}

StopSpec read_stops(const Setting& train, const CheckpointSpec& checkpoint, ChosenMetric metric, bool validates) {
  StopSpec spec;
  if (const auto limit = train.find("time_limit")) {
    if (!checkpoint.enabled)
      limit->complain("needs checkpoints, or the work would be lost; remove 'checkpoint: false'");
    spec.time_limit = read_duration(*limit);
  }
  if (const auto every = train.find("validate_every")) {
    if (!validates) every->complain("needs data.validation");
    spec.validate_every = read_length(*every, 1);
  }
  spec.metric = std::move(metric);
  if (const auto early = train.find("early_stopping")) {
    early->allow({"patience", "min_delta"});
    if (!validates) early->complain("needs data.validation");
    spec.patience = early->at("patience").integer(1);
    spec.min_delta = early->get("min_delta", "0").number(kNotNegative);
  }
  spec.skip_non_finite = train.get("on_nan", "stop").choice<bool>({{"stop", false}, {"skip", true}});
  return spec;
}

}  // namespace tutti
