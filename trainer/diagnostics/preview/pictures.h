#pragma once

#include <cmath>
#include <limits>

#include "trainer/diagnostics/preview/panels.h"

// Panels as HTML elements that need no script and no other file.
namespace tutti::preview {

// The values at the two ends of the colours, or of a chart's height.
struct Scale {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();
  bool has_classes = false;  // each gets a colour of its own

  void include(double value) {
    low = std::fmin(low, value);
    high = std::fmax(high, value);
  }
  [[nodiscard]] double fraction(double value) const { return high > low ? (value - low) / (high - low) : 0.5; }
};

// Filled up with zero bytes, for readers that know the length.
std::string base64(std::string bytes);

std::string picture_of(const Panel& panel, const Scale& scale);
std::string chart_of(const Panel& panel, const Scale& scale);

// As CSS.
std::string class_colour(std::int64_t label);
std::string colour_ramp();

}  // namespace tutti::preview
