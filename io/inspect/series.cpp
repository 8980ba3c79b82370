#include "io/inspect/series.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "io/inspect/run_file_text.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::int64_t kFewestSteps = 3;       // for two in and one out
constexpr std::int64_t kFewestToHoldOut = 20;  // so that each side has a window

using Datasets = std::vector<const DatasetEntry*>;

struct TimeAxis {
  std::size_t axis;
  const Clock* clock = nullptr;  // null for a dimension that is only called time
  std::string_view coordinate;   // the clock's dataset

  [[nodiscard]] bool has_dates() const { return clock != nullptr && clock->calendar; }
};

const Shape& shape_of(const DatasetEntry& dataset) { return dataset.variables.front().shape; }

std::string group_of(const DatasetEntry& dataset) { return dataset.path.substr(0, dataset.path.rfind('/') + 1); }

// Without names of dimensions, the length has to tell. Simulations often list one time more than they store.
bool runs_along(const DatasetEntry& coordinate, const DatasetEntry& dataset, std::size_t axis) {
  if (coordinate.groups_glob != dataset.groups_glob) return false;
  if (!dataset.dimensions.empty()) {
    return coordinate.dimensions == std::vector{dataset.dimensions[axis]} &&
           group_of(dataset).starts_with(group_of(coordinate));
  }
  const std::int64_t surplus = shape_of(coordinate)[0] - shape_of(dataset)[axis];
  return surplus == 0 || (surplus == 1 && axis > 0);
}

// Dates come before plain numbers, and coordinates before other variables.
std::optional<TimeAxis> time_axis_of(const Catalog& catalog, const DatasetEntry& dataset) {
  std::optional<TimeAxis> best;
  int best_mark = 0;
  const auto consider = [&](TimeAxis time, int mark) {
    if (mark > best_mark) std::tie(best, best_mark) = std::pair(time, mark);
  };
  for (std::size_t axis = 0; axis < dataset.shape.size(); ++axis) {
    if (!dataset.dimensions.empty() && is_name_of_time(dataset.dimensions[axis])) consider({axis, nullptr, {}}, 1);
    for (const DatasetEntry& other : catalog.datasets) {
      if (!other.clock || !runs_along(other, dataset, axis)) continue;
      consider({axis, &*other.clock, other.path}, 2 + (other.clock->calendar ? 2 : 0) + (other.is_axis ? 1 : 0));
    }
  }
  return best;
}

// A series may have gaps and months of unequal length, but the times of events are all over the place.
bool is_even(const std::vector<double>& ticks) {
  if (ticks.size() < 2) return true;
  std::vector<double> steps(ticks.size());
  std::adjacent_difference(ticks.begin(), ticks.end(), steps.begin());
  steps.erase(steps.begin());
  std::ranges::sort(steps);
  const double usual = steps[steps.size() / 2];
  const auto is_usual = [&](double step) { return std::abs(step - usual) <= 0.11 * usual; };
  return steps.front() > 0 && 2 * std::ranges::count_if(steps, is_usual) > std::ssize(steps);
}

// The roundest date that leaves about a fifth of the ticks behind it.
std::string cut_of(const Clock& clock) {
  std::vector<double> ticks = clock.ticks;
  std::ranges::sort(ticks);
  const auto at = [&](std::size_t percent) { return ticks[ticks.size() * percent / 100]; };
  if (!clock.calendar) return fmt::format("{}", at(80));
  auto cut = static_cast<Instant>(at(80));
  const Date late = date_of(static_cast<Instant>(at(ticks.size() < 50 ? 80 : 90)), *clock.calendar);
  for (const Date& round : {Date{late.year, late.month, late.day}, Date{late.year, late.month}, Date{late.year}}) {
    const std::optional<Instant> instant = instant_of(round, *clock.calendar);
    if (instant && static_cast<double>(*instant) >= at(60)) cut = *instant;
  }
  const std::string text = format_instant(cut, *clock.calendar);
  return cut % kDay == 0 ? text : as_yaml(text);
}

std::optional<std::string> split_by_time(const std::string& path, const TimeAxis& time) {
  const std::vector<double>& ticks = time.clock->ticks;
  if (std::ssize(ticks) < kFewestToHoldOut ||
      std::ranges::count(ticks, std::ranges::min(ticks)) > std::ssize(ticks) / 2) {
    return std::nullopt;
  }
  return fmt::format(
      "  train: {{files: {0}, where: {{{1}: {{below: {2}}}}}}}\n  validation: {{files: {0}, where: {{{1}: {{from: "
      "{2}}}}}}}\n",
      as_yaml(path), as_yaml(time.coordinate), cut_of(*time.clock));
}

bool holds_plain_numbers(const DatasetEntry& dataset) {
  const VariableEntry& variable = dataset.variables.front();
  // Only time may differ in length, and a flag of quality is not forecast.
  if (!variable.least.empty() && axes_from(variable.least, 1) != axes_from(variable.most, 1)) return false;
  if (Role{&dataset, &variable, std::nullopt}.is_called({"quality", "qc", "flag"})) return false;
  return !dataset.clock && variable.member.empty() && !variable.is_ragged &&
         variable.kind != VariableEntry::Kind::names && is_usable(dataset, variable) &&
         variable.shape.size() == dataset.shape.size() &&
         variable.values.missing < std::max<std::int64_t>(variable.values.count, 1);
}

// Variables that can be joined as channels.
class Forecast {
 public:
  Forecast(TimeAxis time, Datasets variables) : time_(time), variables_(std::move(variables)) {
    const auto step_of = [&](const DatasetEntry* each) {
      const Shape& shape = shape_of(*each);
      return is_time_last() ? Shape(shape.begin(), shape.end() - 1) : axes_from(shape, time_.axis + 1);
    };
    const Shape smallest =
        step_of(*std::ranges::min_element(variables_, {}, [](auto* each) { return each->shape.size(); }));
    std::erase_if(variables_, [&](const DatasetEntry* each) { return step_of(each).size() > smallest.size() + 1; });
    has_channels_last_ = variables_.size() == 1 && smallest.size() >= 2 && smallest.back() <= 4 && smallest[0] > 4 &&
                         variables_[0]->dimensions.empty();
    grid_ = has_channels_last_ ? Shape(smallest.begin(), smallest.end() - 1)
                               : axes_from(smallest, smallest.size() - std::min<std::size_t>(smallest.size(), 2));
    for (const DatasetEntry* each : variables_) channels_ += element_count(step_of(each)) / element_count(grid_);
    is_folded_ = !has_channels_last_ && smallest.size() > grid_.size();
  }

  [[nodiscard]] std::int64_t values() const { return channels_ * element_count(grid_); }

  [[nodiscard]] std::string text(const std::string& path, const Catalog& catalog) const {
    std::string text = "data:\n" + files(path) + group_keys(*variables_[0]) + "  fields:\n";
    text += fmt::format("    input: {{{}}}\n    target: {{{}}}\n", join(keys(true)), join(keys(false)));
    for (const DatasetEntry& dataset : catalog.datasets) {
      if (grid_.empty() || !holds_plain_numbers(dataset) || dataset.shape != grid_ || dataset.groups > 0 ||
          time_axis_of(catalog, dataset))
        continue;
      text += fmt::format("    # {}: {{dataset: {}, constant: true}}\n",
                          as_yaml(dataset.path.substr(group_of(dataset).size())), as_yaml(dataset.path));
    }
    return text + fmt::format(
                      "  batch_size: {}\n# A forecast of the next step from the last two.\n"
                      "# With loss: mse, the last layer gives {} values, of shape {}.\n",
                      std::min<std::int64_t>(batch_size_for(2 * values()), 32), values(),
                      to_string(concatenate({channels_}, grid_)));
  }

 private:
  // Else it is the first axis, or the second after one that counts trajectories.
  [[nodiscard]] bool is_time_last() const { return time_.axis > 1; }
  [[nodiscard]] bool has_trajectories() const { return time_.axis == 1 || variables_[0]->groups > 0; }

  [[nodiscard]] std::string files(const std::string& path) const {
    const DatasetEntry& first = *variables_[0];
    const std::int64_t length = first.groups > 0 ? first.groups : shape_of(first)[is_time_last() ? time_.axis : 0];
    if (!has_trajectories() && time_.clock != nullptr) {
      if (const std::optional<std::string> lines = split_by_time(path, time_)) return *lines;
    }
    // So short a series will be one file of many.
    const bool is_piece = !has_trajectories() && length < kFewestSteps;
    const bool can_hold_out = is_piece || length >= (has_trajectories() ? 5 : kFewestToHoldOut);
    return fmt::format("  train: {}\n{}", as_yaml(is_piece ? pattern_of(path) : path),
                       can_hold_out ? "  validation: {fraction: 0.2}\n" : "");
  }

  [[nodiscard]] Keys keys(bool is_input) const {
    Keys names;
    for (const DatasetEntry* each : variables_) names.push_back(as_yaml(each->path));
    Keys keys{has_channels_last_ ? "dataset: " + names[0] : fmt::format("dataset: [{}]", join(names))};
    if (is_time_last()) keys.emplace_back("sample_axis: -1");
    if (has_trajectories()) keys.emplace_back("step_axis: 0");
    keys.emplace_back(is_input ? "steps: [-1, 0]" : "steps: 1");
    if (has_channels_last_) {
      Shape order(grid_.size() + (is_input ? 2 : 1));
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.end() - std::ssize(grid_) - 1, order.end() - 1, order.end());
      keys.push_back("transpose: " + to_string(order));
    }
    const std::int64_t channels = (is_input ? 2 : 1) * channels_;
    if (is_input || is_folded_) keys.push_back("shape: " + to_string(concatenate({channels}, grid_)));
    const bool measures = 2 * channels_ <= kMostAutoChannels;
    if (measures && !grid_.empty()) keys.emplace_back("channel_axis: 0");
    if (std::ranges::any_of(variables_,
                            [](auto* each) { return each->has_holes || may_lack_values(each->variables[0]); })) {
      keys.emplace_back(is_input && measures ? "fill: mean" : "fill: 0");
    }
    if (measures) keys.insert(keys.end(), {"mean: auto", "std: auto"});
    return keys;
  }

  TimeAxis time_;
  Datasets variables_;
  Shape grid_;
  std::int64_t channels_ = 0;
  bool has_channels_last_ = false;
  bool is_folded_ = false;  // the variables and their levels have an axis each
};

// Equal for variables that have their time and their grid in common.
std::string family_of(const DatasetEntry& dataset, TimeAxis time) {
  const Shape& shape = shape_of(dataset);
  std::string family = fmt::format("{} {} {}", dataset.groups_glob, group_of(dataset), time.axis);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > time.axis && axis + 2 < shape.size()) continue;
    family += fmt::format(" {} {}", shape[axis], dataset.dimensions.empty() ? "" : dataset.dimensions[axis]);
  }
  return family;
}

}  // namespace

std::optional<std::string> forecast_section(const std::string& path, const Catalog& catalog) {
  if (!catalog.importer.empty()) return std::nullopt;
  std::map<std::string, std::pair<TimeAxis, Datasets>> families;
  for (const DatasetEntry& dataset : catalog.datasets) {
    const Role role{&dataset, &dataset.variables.front(), std::nullopt};
    if (!is_usable(dataset, *role.variable)) continue;
    const std::optional<TimeAxis> time = time_axis_of(catalog, dataset);
    // A map of land is no target, and neither is a grid's y.
    if (is_called_target(role) &&
        (time || !role.is_called({"mask", "y"}) ||
         (dataset.shape.size() == 1 && dataset.groups == 0 && !role.is_called({"coordinate"})))) {
      return std::nullopt;
    }
    if (!time || !holds_plain_numbers(dataset)) continue;
    const bool is_last = time->axis + 1 == dataset.dimensions.size();
    if (dataset.groups > 0 ? time->axis > 0 : time->axis > 1 && !is_last) continue;
    if (time->clock != nullptr && !is_even(time->clock->ticks)) continue;
    const bool may_go_on = time->axis == 0 && time->has_dates();
    if (!may_go_on && shape_of(dataset)[time->axis] < kFewestSteps) continue;
    families.try_emplace(family_of(dataset, *time), *time, Datasets{}).first->second.second.push_back(&dataset);
  }
  std::optional<Forecast> best;
  for (const auto& [family, members] : families) {
    const Forecast forecast(members.first, members.second);
    if (!best || forecast.values() > best->values()) best = forecast;
  }
  return best ? std::optional(best->text(path, catalog)) : std::nullopt;
}

std::optional<std::string> split_by_date(const std::string& path, const Catalog& catalog, const DatasetEntry& dataset,
                                         std::size_t axis) {
  const std::optional<TimeAxis> time = time_axis_of(catalog, dataset);
  if (!time || time->axis != axis || !time->has_dates()) return std::nullopt;
  return split_by_time(path, *time);
}

}  // namespace tutti::io
