#pragma once

#include "runtime/math/portable.h"

namespace tutti::math {

// What ops::AdoptChange does to one value.
template <class T>
struct OuterStep {
  T rate, momentum;

  TUTTI_PORTABLE static void add_drift(T weight, T anchor, T change, double& squared_distance, double& squared_mean) {
    const double distance = (weight - anchor) - change;
    const double mean = anchor + change;
    squared_distance += distance * distance;
    squared_mean += mean * mean;
  }

  [[nodiscard]] TUTTI_PORTABLE T moved(T anchor, T change) const { return anchor + rate * change; }

  TUTTI_PORTABLE T moved(T anchor, T change, T& velocity) const {
    velocity = momentum * velocity + change;
    return moved(anchor, change + momentum * velocity);
  }
};

}  // namespace tutti::math
