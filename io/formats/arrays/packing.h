#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "io/formats/arrays/attributes.h"
#include "io/formats/arrays/scalar.h"

namespace tutti::io {

// What stored values stand for, by netCDF's conventions. Marks and limits are in stored numbers.
struct Packing {
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  double scale = 1;
  double offset = 0;
  double lowest = -kNoLimit;
  double highest = kNoLimit;
  std::vector<double> missing_marks;
  std::vector<std::string> missing_texts;

  [[nodiscard]] bool is_scaled() const { return scale != 1 || offset != 0; }
  [[nodiscard]] bool has_limits() const { return lowest > -kNoLimit || highest < kNoLimit; }
  [[nodiscard]] bool marks_missing() const { return has_limits() || !missing_marks.empty(); }
  [[nodiscard]] bool is_plain() const { return !is_scaled() && !marks_missing(); }

  // Turns the stored numbers that are missing into NaN.
  void mask(std::span<double> values) const;

  // Empty if it is missing.
  [[nodiscard]] std::string_view masked(std::string_view text) const {
    return std::ranges::find(missing_texts, text) == missing_texts.end() ? text : std::string_view();
  }
};

// Makes `scalar` unsigned if the attributes say so. Only netCDF's numbers have a default fill.
Packing packing_of(const Attributes& attributes, Scalar& scalar, bool has_default_fill, const std::string& label);

}  // namespace tutti::io
