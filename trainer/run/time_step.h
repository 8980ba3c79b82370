#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/samples/source.h"

namespace tutti {

// A length of time: in seconds, or a plain number if the clock has no known unit.
struct TimeStep {
  double length = 0;
  bool has_unit = false;

  // From "6 hours", "1 month" or "0.01".
  static std::optional<TimeStep> parse(const std::string& text);
  [[nodiscard]] std::string text() const;
  [[nodiscard]] TimeStep times(double factor) const { return {length * factor, has_unit}; }
};

// From one stored step to the next, within samples. All months count as equally long.
struct TimeSteps {
  struct Found {
    TimeStep step;
    const io::Part* part;
  };
  Found least, median, most;
};

// Looks at these parts of the first variable, in ascending order. Nothing if they do not have two times.
std::optional<TimeSteps> find_time_steps(const io::Source& source, const io::FieldSpec& spec,
                                         const std::vector<std::size_t>& parts);

}  // namespace tutti
