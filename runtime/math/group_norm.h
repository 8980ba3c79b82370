#pragma once

#include "runtime/math/batch_norm.h"

// Group norm, for one group of one sample.
namespace tutti::math {

template <class T>
struct GroupStatistics {
  T mean, inverse_deviation;

  TUTTI_PORTABLE static GroupStatistics from(const ChannelMoments& moments, double eps) {
    return {T(moments.mean), T(math::inverse_deviation(moments.variance, eps))};
  }

  [[nodiscard]] TUTTI_PORTABLE T normalised(T x, T weight, T bias) const {
    return math::normalised(x, mean, weight * inverse_deviation, bias);
  }
};

// What the group's statistics add to the gradient of each of its values.
template <class T>
struct GroupCorrection {
  T offset, slope;

  // From the sums of weight * dy and of weight * dy * (x - mean).
  TUTTI_PORTABLE static GroupCorrection from(const ChannelSums& sums, double inverse_deviation) {
    const ChannelGradients unit(inverse_deviation, sums, sums);
    return {T(unit.offset), T(unit.slope)};
  }
};

template <class T>
TUTTI_PORTABLE T group_input_gradient(T dy, T x, T weight, GroupStatistics<T> group, GroupCorrection<T> correction) {
  return norm_input_gradient(weight * dy, x, group.mean, group.inverse_deviation, correction.offset, correction.slope);
}

}  // namespace tutti::math
