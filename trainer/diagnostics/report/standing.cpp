#include "trainer/diagnostics/report/standing.h"

#include "trainer/spec/metric_spec.h"

namespace tutti {
namespace {

// Of a metric such as "coast/overlap/liver": without its set and its part, and by its type if it has another name.
std::string metric_type(const RunSettings& settings, std::string name) {
  const auto first_part = [&] { return name.substr(0, name.find('/')); };
  if (!settings.under("data.extra_validation." + first_part()).empty()) name.erase(0, name.find('/') + 1);
  for (const auto& [key, value] : settings.under("metrics")) {
    if (key.ends_with(".name") && value == first_part()) return settings.value(key.substr(0, key.rfind('.')) + ".type");
  }
  return first_part();
}

}  // namespace

Yardstick chosen_metric(const RunSettings& settings) {
  const std::string name = settings.value("train.metric");
  const std::string goal = settings.value("train.goal");
  if (name.empty()) return {};
  return {"validation_" + name, goal.empty() ? is_maximised_type(metric_type(settings, name)) : goal == "max"};
}

std::optional<Standing> standing_of(const RunHistory& history, const Yardstick& yardstick) {
  std::optional<Standing> standing;
  for (const Series::Point& point : history.points(yardstick.curve)) {
    const double value = yardstick.is_higher_better ? point.high : point.low;
    if (!standing || (yardstick.is_higher_better ? value > standing->best : value < standing->best)) {
      standing = {value, point.first, point.last};
    }
  }
  return standing;
}

}  // namespace tutti
