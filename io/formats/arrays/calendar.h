#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/formats/arrays/attributes.h"

// Times by the CF conventions.
namespace tutti::io {

// `standard` is Julian until 4 October 1582, and Gregorian after.
enum class Calendar : std::uint8_t { standard, proleptic_gregorian, julian, no_leap, all_leap, days_360 };

// Microseconds since 1970-01-01 00:00 UTC of a calendar.
using Instant = std::int64_t;

inline constexpr Instant kSecond = 1'000'000;
inline constexpr Instant kDay = 86'400 * kSecond;

// CF's name.
std::string_view name_of(Calendar calendar);

// Whether their instants can be compared: the two Gregorian calendars count the same days.
bool count_alike(Calendar a, Calendar b);

struct Date {
  std::int64_t year = 1970;
  int month = 1;
  int day = 1;
  Instant time = 0;  // of the day
};

Date date_of(Instant instant, Calendar calendar);

// Nothing if the calendar has no such day.
std::optional<Instant> instant_of(const Date& date, Calendar calendar);

// From "2018", "2018-1" or "2018-01-01" to "2018-01-01T06:30:00.5+01:00". Nothing if it is no date of this calendar.
std::optional<Instant> parse_instant(std::string_view text, Calendar calendar);

// "2018-01-01", with the time of day unless it is midnight.
std::string format_instant(Instant instant, Calendar calendar);

// As in "hours since 1900-01-01".
struct TimeUnits {
  Calendar calendar = Calendar::standard;
  Instant origin = 0;
  std::int64_t nanoseconds = 0;  // of one unit, or 0 if it is
  int months = 0;                // so many of the calendar's months
  bool spells_dates = false;     // in place of those, as with CDO and ICON: 20180131.5 is noon

  // The roundest instant within `error` units of `count`, so that 1/24 of a day is one hour. Nothing if out of range.
  [[nodiscard]] std::optional<Instant> instant_at(double count, double error) const;
  [[nodiscard]] std::optional<Instant> instant_at(std::int64_t count) const;
};

// Whether `units` says that the numbers are dates.
bool has_time_units(const Attributes& attributes);

// Nothing unless it has such units. Rejects an unknown calendar, unit or origin; `label` names the dataset.
std::optional<TimeUnits> time_units_of(const Attributes& attributes, const std::string& label);

}  // namespace tutti::io
