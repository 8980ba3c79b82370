#pragma once

#include <algorithm>
#include <vector>

namespace tutti {

// The lower one of an even count, and 0 of none.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace tutti
