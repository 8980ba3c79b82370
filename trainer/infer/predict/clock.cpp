#include "trainer/infer/predict/clock.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

namespace tutti::predict {
namespace {

bool is_missing(std::int64_t time) { return time == io::Times::kMissing; }
bool is_missing(double time) { return std::isnan(time); }

// The last day of a month stays the last.
io::Instant months_later(io::Instant instant, std::int64_t months, io::Calendar calendar) {
  io::Date date = io::date_of(instant, calendar);
  if (io::date_of(instant + io::kDay, calendar).day == 1) date.day = 31;
  const std::int64_t month = date.month - 1 + months;
  date.month = static_cast<int>((month % 12 + 12) % 12) + 1;
  date.year += (month - date.month + 1) / 12;
  while (date.day > 1 && !io::instant_of(date, calendar)) --date.day;
  return io::instant_of(date, calendar).value_or(io::Times::kMissing);
}

template <class Time>
class Series {
 public:
  Series(std::span<const Time> times, const Labels& clock) : calendar_(clock.calendar) {
    std::ranges::remove_copy_if(times, std::back_inserter(sorted_), [](Time time) { return is_missing(time); });
    std::ranges::sort(sorted_);
    sorted_.erase(std::ranges::unique(sorted_).begin(), sorted_.end());
    std::vector<Time> steps;
    for (std::size_t i = 1; i < sorted_.size(); ++i) steps.push_back(sorted_[i] - sorted_[i - 1]);
    if (steps.empty()) return;
    std::ranges::sort(steps);
    step_ = steps[(steps.size() - 1) / 2];
    if constexpr (std::is_integral_v<Time>) {
      if (clock.kind == Labels::Kind::time) find_months(steps.front() == steps.back());
    }
  }

  [[nodiscard]] bool has_step() const { return step_ > 0; }

  // A stored time that is near stands for the calculated one, whose rounding may differ.
  [[nodiscard]] Time later(Time time, std::int64_t steps) const {
    if (steps == 0 || is_missing(time)) return time;
    const double reach = static_cast<double>(time) + static_cast<double>(steps) * static_cast<double>(step_);
    if constexpr (std::is_integral_v<Time>) {
      if (std::abs(reach) > 0x1p62) return io::Times::kMissing;
      time = months_ > 0 ? months_later(time, steps * months_, calendar_) : time + steps * step_;
      if (is_missing(time)) return time;
    } else {
      time = reach;
    }
    const auto stored = std::ranges::lower_bound(sorted_, time - step_ / 4);
    return stored != sorted_.end() && *stored <= time + step_ / 4 ? *stored : time;
  }

 private:
  void find_months(bool is_even) {
    constexpr double kMonth = 30.44;
    const double days = static_cast<double>(step_) / io::kDay;
    const std::int64_t months = std::llround(days / kMonth);
    if (months == 0 || std::abs(days - kMonth * static_cast<double>(months)) > (months % 12 == 0 ? 6 : 2.5)) return;
    const auto keeps_its_day = [&](Time time) { return months_later(time, months, calendar_) == time + step_; };
    if (!is_even || std::all_of(sorted_.begin(), sorted_.end() - 1, keeps_its_day)) months_ = months;
  }

  io::Calendar calendar_;
  std::vector<Time> sorted_;
  Time step_ = 0;
  std::int64_t months_ = 0;
};

template <class Time>
bool advance(std::vector<Time>& times, const Labels& clock, const std::vector<Range>& stretches, const Shape& anchors,
             const Shape& steps) {
  std::vector<Time> later;
  auto anchor = anchors.begin();
  for (const Range stretch : stretches) {
    if (anchor == anchors.end() || *anchor >= stretch.end) continue;
    const Series<Time> series({times.data() + stretch.begin, times.data() + stretch.end}, clock);
    if (!series.has_step()) return false;
    for (; anchor != anchors.end() && *anchor < stretch.end; ++anchor) {
      for (const std::int64_t step : steps) later.push_back(series.later(times[*anchor], step));
    }
  }
  times = std::move(later);
  return true;
}

}  // namespace

std::optional<Labels> later_times(Labels clock, const std::vector<Range>& series, const Shape& anchors,
                                  const Shape& steps) {
  if (steps == Shape{0}) return clock.take(anchors);
  if (clock.kind == Labels::Kind::text) return std::nullopt;
  const bool is_known = clock.holds_reals() ? advance(clock.reals, clock, series, anchors, steps)
                                            : advance(clock.integers, clock, series, anchors, steps);
  return is_known ? std::optional(std::move(clock)) : std::nullopt;
}

}  // namespace tutti::predict
