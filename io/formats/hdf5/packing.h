#pragma once

#include <algorithm>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "io/formats/hdf5/library.h"
#include "io/formats/hdf5/scalar.h"

namespace tutti::io::hdf5 {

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

// Makes `scalar` unsigned if the attributes say so. Needs a Lock.
Packing packing_of(const Handle& dataset, Scalar& scalar, const std::string& label);

}  // namespace tutti::io::hdf5
