#include "io/samples/time_gaps.h"

#include <cmath>
#include <span>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

std::string time_at(const Column& clock, std::int64_t anchor) {
  const ColumnPiece::Facts& facts = clock.piece_at(anchor).facts;
  const double time = clock.values()[anchor];
  if (!facts.is_dated || std::isnan(time)) return fmt::format("{}", time);
  return format_instant(std::llround(time), facts.calendar);
}

// The differences in time that are no gap: those near the median. Very near, if nearly all are; else there is room for
// months of unequal length, and for a clock that jitters.
std::pair<double, double> usual_steps(std::span<const double> times) {
  std::vector<double> steps;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i] > times[i - 1]) steps.push_back(times[i] - times[i - 1]);
  }
  if (steps.empty()) return {0, 0};
  const auto middle = steps.begin() + (std::ssize(steps) - 1) / 2;
  std::ranges::nth_element(steps, middle);
  const double median = *middle;
  const auto exact = std::ranges::count_if(steps, [&](double step) { return std::abs(step - median) < median / 1000; });
  const double slack = median * (10 * exact >= 9 * std::ssize(steps) ? 0.05 : 0.25);
  return {median - slack, median + slack};
}

class GapFinder {
 public:
  GapFinder(const Column& clock, const std::vector<char>& pass) : clock_(clock), times_(clock.values()), pass_(pass) {}

  void search(Range series, std::vector<std::int64_t>& gaps) const {
    const auto [least, most] = usual_steps(std::span(times_).subspan(series.begin, series.size()));
    std::vector<Range> files{{series.begin, series.begin + 1}};
    for (std::int64_t anchor = series.begin + 1; anchor < series.end; files.back().end = ++anchor) {
      const ColumnPiece& before = clock_.piece_at(anchor - 1);
      const ColumnPiece& own = clock_.piece_at(anchor);
      const bool is_new_file = own.facts.file != before.facts.file;
      const double step = times_[anchor] - times_[anchor - 1];
      if (is_new_file) files.push_back({anchor, anchor});
      if (!is_new_file && own.values.empty() && before.values.empty()) continue;
      if (step <= 0 && !is_new_file && passes(anchor) && passes(anchor - 1)) reject_order(anchor);
      if (step > 0 && step >= least && step <= most) {
        if (own.facts.grid != before.facts.grid) reject_grids(before, own);
      } else {
        gaps.push_back(anchor);
      }
    }
    if (files.size() > 1) check_overlaps(std::move(files));
  }

 private:
  [[nodiscard]] bool passes(std::int64_t anchor) const { return pass_.empty() || pass_[anchor] != 0; }

  [[noreturn]] void reject_order(std::int64_t anchor) const {
    reject(
        "{}: time {}, from {} to {}, so windows cannot be cut from it. Sort the rows and drop repeats, or store each "
        "series as a trajectory and set step_axis",
        clock_.label(anchor), times_[anchor] == times_[anchor - 1] ? "repeats" : "runs backwards",
        time_at(clock_, anchor - 1), time_at(clock_, anchor));
  }

  [[noreturn]] static void reject_grids(const ColumnPiece& before, const ColumnPiece& after) {
    reject(
        "the series goes on from {} to {}, but the two files' grids differ in their coordinates. Put them on one grid",
        before.label, after.label);
  }

  // Runs whose clocks all start from one plain number are separate series.
  void check_overlaps(std::vector<Range> files) const {
    const auto counts = [&](std::int64_t anchor) { return passes(anchor) && !std::isnan(times_[anchor]); };
    for (Range& file : files) {
      while (file.size() > 0 && !counts(file.begin)) ++file.begin;
      while (file.size() > 0 && !counts(file.end - 1)) --file.end;
    }
    std::erase_if(files, [](Range file) { return file.size() == 0; });
    std::ranges::stable_sort(files, {}, [&](Range file) { return times_[file.begin]; });
    for (std::size_t i = 1; i < files.size(); ++i) {
      const Range earlier = files[i - 1];
      const Range later = files[i];
      const bool restarts =
          !clock_.piece_at(later.begin).facts.is_dated && times_[later.begin] == times_[earlier.begin];
      if (restarts || times_[later.begin] > times_[earlier.end - 1]) continue;
      reject(
          "files overlap in time: {} begins at {}, but {} lasts until {}. Leave out what repeats, or for separate "
          "series set 'samples: files' and step_axis",
          clock_.piece_at(later.begin).label, time_at(clock_, later.begin), clock_.piece_at(earlier.begin).label,
          time_at(clock_, earlier.end - 1));
    }
  }

  const Column& clock_;
  const std::vector<double>& times_;
  const std::vector<char>& pass_;
};

bool are_comparable(const ColumnPiece& a, const ColumnPiece& b) {
  return a.facts.is_dated == b.facts.is_dated && count_alike(a.facts.calendar, b.facts.calendar);
}

void check_calendars(const Column& clock, Range series) {
  const ColumnPiece* first = nullptr;
  for (const ColumnPiece* piece = &clock.piece_at(series.begin); piece <= &clock.piece_at(series.end - 1); ++piece) {
    if (piece->values.empty()) continue;
    if (first == nullptr) first = piece;
    if (are_comparable(*first, *piece)) continue;
    const auto kind = [](const ColumnPiece& each) {
      return each.facts.is_dated ? fmt::format("the calendar {}", name_of(each.facts.calendar)) : "no dates";
    };
    reject("{} has {}, but {} has {}. A series needs one calendar", piece->label, kind(*piece), first->label,
           kind(*first));
  }
}

}  // namespace

std::vector<std::int64_t> find_gaps(const Column& clock, const std::vector<Range>& series,
                                    const std::vector<char>& pass) {
  std::vector<std::int64_t> gaps;
  const GapFinder finder(clock, pass);
  for (const Range each : series) {
    check_calendars(clock, each);
    finder.search(each, gaps);
  }
  return gaps;
}

void check_same_times(const Column& first, const Column& second) {
  for (std::int64_t anchor = 0; anchor < std::ssize(first.values()); ++anchor) {
    const double a = first.values()[anchor];
    const double b = second.values()[anchor];
    if (a == b || std::isnan(a) || std::isnan(b)) continue;
    const ColumnPiece& piece = first.piece_at(anchor);
    if (!are_comparable(piece, second.piece_at(anchor))) continue;
    if (piece.facts.is_dated ? std::abs(a - b) < kSecond : static_cast<float>(a) == static_cast<float>(b)) continue;
    reject("{} is at {}, but {} at {}. Variables pair up in order, so their times must agree", first.label(anchor),
           time_at(first, anchor), second.label(anchor), time_at(second, anchor));
  }
}

}  // namespace tutti::io
