#include "trainer/run/time_step.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/formats/reader/open.h"
#include "io/samples/column_reader.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

constexpr double kDaySeconds = 86'400;
constexpr double kMonthSeconds = 30.436875 * kDaySeconds;

std::optional<double> seconds_in(const std::string& unit) {
  try {
    const io::Attributes attributes{{"units", {io::Attribute::Kind::text, unit + " since 2000-01-01", {}}}};
    const std::optional<io::TimeUnits> units = io::time_units_of(attributes, "");
    if (!units) return std::nullopt;
    return units->months * kMonthSeconds + static_cast<double>(units->nanoseconds) / 1e9;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

double evened_months(double seconds) {
  const double months = std::round(seconds / kMonthSeconds);
  const double slack = (std::fmod(months, 12) == 0 ? 6 : 2.5) * kDaySeconds;
  return months > 0 && std::abs(seconds - months * kMonthSeconds) <= slack ? months * kMonthSeconds : seconds;
}

// A part's times: one for each frame, or for each step of all its trajectories.
struct PartClock {
  std::vector<double> times;
  std::optional<double> seconds;  // of their unit
};

PartClock clock_of(const io::Part& part, const io::FieldSpec& spec) {
  const io::Units units{.group = spec.unit == io::SampleUnit::group ? io::group_of(part, spec) + "/" : "",
                        .count = spec.step_axis && !part.step_axis ? 1 : part.rows.size(),
                        .lead = &part,
                        .are_trajectories = spec.step_axis.has_value()};
  const std::unique_ptr<io::ArrayFile> file = io::open_array_file(part.array.file);
  io::ColumnPiece piece = io::read_clock(*file, units);
  if (piece.facts.is_dated) return {std::move(piece.values), 1.0 / io::kSecond};
  for (const std::string& clock : io::clock_names(*file, units)) {
    if (file->kind_of(clock) != io::ArrayFile::Kind::array) continue;
    return {std::move(piece.values), seconds_in(io::text_attribute(file->attributes(clock), "units"))};
  }
  return {};
}

// Whether a sample's window begins with this anchor and the next, so that no gap lies between them.
bool begins_window(const io::SampleList& list, std::int64_t anchor) {
  const std::vector<Range>& runs = list.kept.runs();
  const std::int64_t own = anchor - list.span().begin;
  const auto run = std::ranges::upper_bound(runs, own, {}, &Range::end);
  return run != runs.end() && run->begin <= own;
}

}  // namespace

std::optional<TimeStep> TimeStep::parse(const std::string& text) {
  char* unit = nullptr;
  const double count = std::strtod(text.c_str(), &unit);
  if (!std::isfinite(count) || count <= 0) return std::nullopt;
  if (*unit == '\0') return TimeStep{count, false};
  const std::optional<double> seconds = seconds_in(unit + (*unit == ' ' ? 1 : 0));
  return seconds ? std::optional(TimeStep{count * *seconds, true}) : std::nullopt;
}

std::string TimeStep::text() const {
  constexpr std::array<std::pair<const char*, double>, 5> kNames{
      {{"month", kMonthSeconds}, {"day", kDaySeconds}, {"hour", 3600}, {"minute", 60}, {"second", 1}}};
  if (!has_unit) return fmt::format("{:.6g}", length);
  for (const auto& [name, seconds] : kNames) {
    const double count = std::round(length / seconds);
    if (std::abs(length - count * seconds) > length * 1e-6) continue;
    return fmt::format("{} {}{}", count, name, count == 1 ? "" : "s");
  }
  return fmt::format("{:.6g} seconds", length);
}

std::optional<TimeSteps> find_time_steps(const io::Source& source, const io::FieldSpec& spec,
                                         const std::vector<std::size_t>& parts) {
  if (spec.is_constant || !source.has_frame_for_each_anchor()) return std::nullopt;
  const io::SampleList& list = source.samples();
  const bool has_windows = list.span().size() > 1;
  std::vector<TimeSteps::Found> found;
  std::int64_t last_anchor = -1;
  double last_time = NAN;
  for (const std::size_t index : parts) {
    const io::Part& part = source.parts()[index];
    const auto [times, seconds] = clock_of(part, spec);
    const Range anchors = source.variables().front().frames_of(index);
    const std::int64_t period = part.step_axis ? part.steps() : anchors.size();
    for (std::int64_t frame = 0; !times.empty() && frame < anchors.size(); ++frame) {
      const double time = times[frame % std::ssize(times)] * seconds.value_or(1);
      const double step = time - std::exchange(last_time, time);
      const std::int64_t before = std::exchange(last_anchor, anchors.begin + frame);
      const bool goes_on = before + 1 == last_anchor && (!spec.step_axis || frame % period != 0);
      if (!goes_on || !std::isfinite(step) || step <= 0 || (has_windows && !begins_window(list, before))) continue;
      found.push_back({{seconds ? evened_months(step) : step, seconds.has_value()}, &part});
    }
  }
  if (found.empty()) return std::nullopt;
  std::ranges::sort(found, {}, [](const TimeSteps::Found& each) { return each.step.length; });
  const TimeSteps::Found median = found[(found.size() - 1) / 2];
  // Without windows, nothing tells a long step from a gap.
  return has_windows ? TimeSteps{found.front(), median, found.back()} : TimeSteps{median, median, median};
}

}  // namespace tutti
