#include "io/formats/arrays/calendar.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <map>
#include <sstream>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace chrono = std::chrono;

constexpr Instant kMinute = 60 * kSecond;
constexpr Instant kHour = 60 * kMinute;
constexpr std::int64_t kMostYears = 140'000;  // either way, so that two instants can be subtracted
constexpr std::int64_t kEpochYear = 1970;
constexpr double kLatest = 0x1p62;
constexpr std::int64_t kFirstGregorianDay = -141'427;  // 15 October 1582

constexpr std::array<std::pair<std::string_view, Calendar>, 11> kCalendars{
    {{"standard", Calendar::standard},
     {"gregorian", Calendar::standard},
     {"proleptic_gregorian", Calendar::proleptic_gregorian},
     {"julian", Calendar::julian},
     {"noleap", Calendar::no_leap},
     {"365_day", Calendar::no_leap},
     {"all_leap", Calendar::all_leap},
     {"366_day", Calendar::all_leap},
     {"360_day", Calendar::days_360},
     {"360", Calendar::days_360},
     {"tai", Calendar::proleptic_gregorian}}};

std::int64_t floor_div(std::int64_t value, std::int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// Every calendar but 360_day repeats a stretch of Gregorian years, so std::chrono does the work for all of them.
struct Cycle {
  std::int64_t years;
  std::int64_t days;
  int model;               // the first of those Gregorian years
  std::int64_t first_day;  // of the year 1970

  [[nodiscard]] chrono::sys_days model_start() const { return chrono::year(model) / 1 / 1; }

  [[nodiscard]] std::optional<std::int64_t> day_of(const Date& date) const {
    const std::int64_t cycles = floor_div(date.year - kEpochYear, years);
    const auto day =
        chrono::year(model + static_cast<int>(date.year - kEpochYear - cycles * years)) / date.month / date.day;
    if (!day.ok()) return std::nullopt;
    return first_day + cycles * days + (chrono::sys_days(day) - model_start()).count();
  }

  [[nodiscard]] Date date_of(std::int64_t day) const {
    const std::int64_t cycles = floor_div(day - first_day, days);
    const chrono::year_month_day date(model_start() + chrono::days(day - first_day - cycles * days));
    return {kEpochYear + cycles * years + static_cast<int>(date.year()) - model,
            static_cast<int>(static_cast<unsigned>(date.month())), static_cast<int>(static_cast<unsigned>(date.day()))};
  }
};

Cycle cycle_of(Calendar calendar, bool is_before_reform) {
  constexpr std::int64_t kJulianLag = 13;  // in 1970
  if (calendar == Calendar::no_leap) return {1, 365, 1970, 0};
  if (calendar == Calendar::all_leap) return {1, 366, 1972, 0};
  if (calendar == Calendar::julian) return {4, 1461, 1970, 0};
  if (calendar == Calendar::standard && is_before_reform) return {4, 1461, 1970, kJulianLag};
  return {400, 146'097, 1970, 0};
}

// As they are written. A Date always has one.
bool has_year_zero(Calendar calendar) { return calendar != Calendar::standard && calendar != Calendar::julian; }

// Reads a date from left to right.
class DateText {
 public:
  explicit DateText(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool is_over() const { return rest_.empty(); }

  bool take(std::string_view word) {
    const bool is_there = rest_.starts_with(word);
    if (is_there) rest_.remove_prefix(word.size());
    return is_there;
  }

  [[nodiscard]] std::size_t digits() const { return std::min(rest_.find_first_not_of("0123456789"), rest_.size()); }

  // -1 if there is no digit.
  int number(std::size_t most_digits) {
    int value = -1;
    const std::size_t count = std::min(digits(), most_digits);
    std::from_chars(rest_.begin(), rest_.begin() + count, value);
    rest_.remove_prefix(count);
    return value;
  }

  void skip_blanks() {
    while (take(" ")) {
    }
  }

  // "6", "06:30" or "06:30:15.25". Negative if it is none.
  Instant clock() {
    const bool is_compact = digits() == 4 || digits() == 6;
    const auto part = [&] { return take(":") || (is_compact && digits() > 0) ? number(2) : 0; };
    const int hours = number(2);
    const int minutes = part();
    const int seconds = part();
    if (hours < 0 || minutes < 0 || minutes > 59 || seconds < 0 || seconds > 59) return -1;
    Instant time = hours * kHour + minutes * kMinute + seconds * kSecond;
    for (Instant unit = take(".") ? kSecond / 10 : -1; unit >= 0 && digits() > 0; unit /= 10) time += unit * number(1);
    return time <= kDay ? time : -1;
  }

 private:
  std::string_view rest_;
};

std::optional<Instant> month_start(const TimeUnits& units, double months) {
  if (!(std::abs(months) < 12 * kMostYears)) return std::nullopt;
  const Date origin = date_of(units.origin, units.calendar);
  const std::int64_t count = 12 * origin.year + origin.month - 1 + static_cast<std::int64_t>(months);
  const std::int64_t year = floor_div(count, 12);
  Date date{year, static_cast<int>(count - 12 * year) + 1, origin.day, origin.time};
  while (date.day > 1 && !instant_of(date, units.calendar)) --date.day;
  return instant_of(date, units.calendar);
}

constexpr std::string_view kSpeltDates = "day as %Y%m%d.%f";

struct UnitsText {
  explicit UnitsText(const std::string& text) {
    std::istringstream words(text);
    std::getline(words >> unit >> since, origin);
  }

  std::string unit;
  std::string since;
  std::string origin;
};

// UDUNITS' spellings, in the singular.
void set_unit(std::string unit, TimeUnits& units) {
  constexpr std::int64_t kNano = 1000;
  static const std::map<std::string, std::int64_t> lengths{{"nanosecond", 1},
                                                           {"ns", 1},
                                                           {"microsecond", kNano},
                                                           {"microsec", kNano},
                                                           {"us", kNano},
                                                           {"millisecond", 1000 * kNano},
                                                           {"millisec", 1000 * kNano},
                                                           {"msec", 1000 * kNano},
                                                           {"ms", 1000 * kNano},
                                                           {"second", kSecond * kNano},
                                                           {"sec", kSecond * kNano},
                                                           {"s", kSecond * kNano},
                                                           {"minute", kMinute * kNano},
                                                           {"min", kMinute * kNano},
                                                           {"hour", kHour * kNano},
                                                           {"hr", kHour * kNano},
                                                           {"h", kHour * kNano},
                                                           {"day", kDay * kNano},
                                                           {"d", kDay * kNano},
                                                           {"week", 7 * kDay * kNano},
                                                           {"common_year", 365 * kDay * kNano}};
  if (!lengths.contains(unit) && unit.ends_with('s')) unit.pop_back();
  if (lengths.contains(unit)) units.nanoseconds = lengths.at(unit);
  units.months = unit == "month" ? 1 : unit == "year" || unit == "yr" ? 12 : 0;
}

}  // namespace

std::string_view name_of(Calendar calendar) {
  return std::ranges::find(kCalendars, calendar, [](const auto& each) { return each.second; })->first;
}

bool count_alike(Calendar a, Calendar b) {
  const auto is_gregorian = [](Calendar each) {
    return each == Calendar::standard || each == Calendar::proleptic_gregorian;
  };
  return a == b || (is_gregorian(a) && is_gregorian(b));
}

Date date_of(Instant instant, Calendar calendar) {
  const std::int64_t day = floor_div(instant, kDay);
  Date date = cycle_of(calendar, day < kFirstGregorianDay).date_of(day);
  if (calendar == Calendar::days_360) {
    const std::int64_t years = floor_div(day, 360);
    const auto rest = static_cast<int>(day - 360 * years);
    date = {kEpochYear + years, rest / 30 + 1, rest % 30 + 1};
  }
  date.time = instant - day * kDay;
  return date;
}

std::optional<Instant> instant_of(const Date& date, Calendar calendar) {
  if (std::abs(date.year) > kMostYears || date.month < 1 || date.month > 12 || date.day < 1 || date.day > 31) {
    return std::nullopt;
  }
  if (calendar == Calendar::days_360) {
    if (date.day > 30) return std::nullopt;
    return (((date.year - kEpochYear) * 12 + date.month - 1) * 30 + date.day - 1) * kDay + date.time;
  }
  for (const bool is_before_reform : {false, true}) {
    const std::optional<std::int64_t> day = cycle_of(calendar, is_before_reform).day_of(date);
    if (day && (*day < kFirstGregorianDay) == is_before_reform) return *day * kDay + date.time;
  }
  return std::nullopt;
}

std::optional<Instant> parse_instant(std::string_view text, Calendar calendar) {
  DateText rest(trimmed(text));
  const bool is_negative = rest.take("-");
  const bool is_compact = rest.digits() == 8;
  // A part with more digits is an error: 01/02/2018 is not the 20th of February of the year 1, at 18 o'clock.
  const auto part = [&] {
    if (!is_compact && !rest.take("-") && !rest.take("/")) return 1;
    return is_compact || rest.digits() <= 2 ? rest.number(2) : -1;
  };
  // Nor is it clear which part of 01/02/18 is the year.
  if (rest.digits() < 4 && text.find('/') != std::string_view::npos) return std::nullopt;
  const int year = rest.number(is_compact ? 4 : 6);
  const int month = part();
  Date date{is_negative ? (has_year_zero(calendar) ? 0 : 1) - year : year, month, part()};
  if (rest.digits() > 0) return std::nullopt;

  const bool has_clock = rest.take("T") || rest.take("_");
  rest.skip_blanks();
  if (has_clock || rest.digits() > 0) date.time = rest.clock();
  rest.skip_blanks();
  if (rest.take("Z") || rest.take("UTC") || rest.take("utc") || rest.take("GMT")) rest.skip_blanks();
  const int east = rest.take("-") ? -1 : rest.take("+") || rest.digits() > 0 ? 1 : 0;
  const Instant zone = east != 0 ? rest.clock() : 0;
  if (year < 0 || date.time < 0 || zone < 0 || !rest.is_over()) return std::nullopt;
  date.time -= east * zone;
  return instant_of(date, calendar);
}

std::string format_instant(Instant instant, Calendar calendar) {
  Date date = date_of(instant, calendar);
  if (date.year <= 0 && !has_year_zero(calendar)) --date.year;
  std::string text =
      fmt::format("{}{:04}-{:02}-{:02}", date.year < 0 ? "-" : "", std::abs(date.year), date.month, date.day);
  if (date.time == 0) return text;
  text += fmt::format("T{:02}:{:02}:{:02}", date.time / kHour, date.time / kMinute % 60, date.time / kSecond % 60);
  return date.time % kSecond == 0 ? text : text + fmt::format(".{:06}", date.time % kSecond);
}

std::optional<Instant> TimeUnits::instant_at(double count, double error) const {
  // The whole units go apart from the fraction, since their product would not fit a double.
  const double units = months > 0 ? count * months : count;
  const double whole = std::floor(units);
  if (!(std::abs(whole) < kLatest)) return std::nullopt;
  const auto first = months > 0 ? month_start(*this, whole) : instant_at(static_cast<std::int64_t>(whole));
  if (!first) return std::nullopt;
  const auto next = spells_dates ? *first + kDay
                    : months > 0 ? month_start(*this, whole + 1)
                                 : instant_at(static_cast<std::int64_t>(whole) + 1);
  if (!next) return std::nullopt;
  const auto length = static_cast<double>(*next - *first);
  const Instant exact = *first + std::llround((units - whole) * length);
  // Writers that add up steps drift a little, and a whole count is exact.
  const double doubt = error * std::max(months, 1) * length + (length >= kSecond ? 10 : 0);
  if (units == whole) return exact;
  for (const Instant round : {kDay, kHour, 10 * kMinute, kMinute, kSecond, kSecond / 1000}) {
    const Instant near = floor_div(exact + round / 2, round) * round;
    if (static_cast<double>(std::abs(near - exact)) <= doubt) return near;
  }
  return exact;
}

std::optional<Instant> TimeUnits::instant_at(std::int64_t count) const {
  if (spells_dates) {
    return instant_of({count / 10'000, static_cast<int>(count / 100 % 100), static_cast<int>(count % 100)}, calendar);
  }
  if (months > 0) return month_start(*this, static_cast<double>(count) * months);
  if (std::abs(static_cast<double>(count) * static_cast<double>(nanoseconds) / 1000) >= kLatest) return std::nullopt;
  const Instant instant = origin + (nanoseconds == 1 ? floor_div(count, 1000) : count * (nanoseconds / 1000));
  return std::abs(static_cast<double>(instant)) < kLatest ? std::optional(instant) : std::nullopt;
}

bool has_time_units(const Attributes& attributes) {
  const std::string text = text_attribute(attributes, "units");
  const UnitsText words(text);
  // What counts "since the start" is a plain number.
  return trimmed(text) == kSpeltDates ||
         (lower_case(words.since) == "since" && words.origin.find_first_of("0123456789") != std::string::npos);
}

std::optional<TimeUnits> time_units_of(const Attributes& attributes, const std::string& label) {
  if (!has_time_units(attributes)) return std::nullopt;
  TimeUnits units;
  if (const std::string name = lower_case(trimmed(text_attribute(attributes, "calendar"))); !name.empty()) {
    const auto* known = std::ranges::find(kCalendars, name, [](const auto& each) { return each.first; });
    if (known == kCalendars.end()) {
      reject(
          "{} has the calendar {}, but Tutti knows only standard, proleptic_gregorian, julian, noleap, all_leap and "
          "360_day. Correct its attribute 'calendar'",
          label, excerpt(name));
    }
    units.calendar = known->second;
  }
  const std::string text = text_attribute(attributes, "units");
  units.spells_dates = trimmed(text) == kSpeltDates;
  if (units.spells_dates) return units;
  const auto [unit, since, origin] = UnitsText(text);
  set_unit(lower_case(unit), units);
  if (units.nanoseconds == 0 && units.months == 0) {
    reject("{} has the units {}, but {} is no unit of time. Correct its attribute 'units'", label, excerpt(text),
           excerpt(unit));
  }
  const std::optional<Instant> start = parse_instant(origin, units.calendar);
  if (!start) {
    reject("{} has the units {}, but {} is no date of the calendar {}. Correct its attribute 'units'", label,
           excerpt(text), excerpt(trimmed(origin)), name_of(units.calendar));
  }
  units.origin = *start;
  return units;
}

}  // namespace tutti::io
