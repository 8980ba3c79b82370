#pragma once

#include <cstdint>

#include "runtime/math/activations.h"

// Batch norm, for one channel.
namespace tutti::math {

template <class T>
TUTTI_PORTABLE T inverse_deviation(T variance, T eps) {
  return 1 / std::sqrt(variance + eps);
}

// `scale` is the weight times the inverse deviation.
template <class T>
TUTTI_PORTABLE T normalised(T x, T mean, T scale, T bias) {
  return (x - mean) * scale + bias;
}

template <class T>
TUTTI_PORTABLE T norm_input_gradient(T dy, T x, T mean, T scale, T offset, T slope) {
  return scale * (dy - offset - slope * (x - mean));
}

// Two sums over `count` values, in a form that ranks can add up.
struct ChannelSums {
  double count, first, second;

  // Of values and their squares, from those of their distances to `origin`. In doubles, the variance that follows from
  // them is still as exact as fp32 values allow.
  TUTTI_PORTABLE static ChannelSums about_zero(std::int64_t rows, double origin, double sum, double squares) {
    const auto count = static_cast<double>(rows);
    return {count, sum + count * origin, squares + origin * (2 * sum + count * origin)};
  }

  [[nodiscard]] TUTTI_PORTABLE std::int64_t rows() const { return static_cast<std::int64_t>(count); }
};

struct ChannelMoments {
  double count, mean, variance;

  // From the sums of the distances to `origin` and of their squares. With an origin among the values, one pass is
  // enough, and a mean far from zero costs no precision.
  TUTTI_PORTABLE ChannelMoments(std::int64_t rows, double origin, double sum, double squares)
      : count(rows < 1 ? 1 : static_cast<double>(rows)),
        mean(origin + sum / count),
        variance(Relu::value((squares - sum * sum / count) / count)) {}

  TUTTI_PORTABLE explicit ChannelMoments(const ChannelSums& about_zero)
      : ChannelMoments(about_zero.rows(), 0, about_zero.first, about_zero.second) {}

  // The running variance takes the unbiased estimate, which needs two values.
  template <class T>
  TUTTI_PORTABLE void blend_into(T& running_mean, T& running_variance, double momentum) const {
    if (count < 2) return;
    running_mean = T(running_mean + momentum * (mean - running_mean));
    running_variance = T(running_variance + momentum * (variance * count / (count - 1) - running_variance));
  }
};

struct ChannelGradients {
  double weight, bias;
  double offset, slope;  // for norm_input_gradient

  // From the sums of dy and of dy * (x - mean): this rank's, and those of all values that the statistics came from.
  TUTTI_PORTABLE ChannelGradients(double inverse_deviation, const ChannelSums& own, const ChannelSums& all)
      : weight(own.second * inverse_deviation),
        bias(own.first),
        offset(all.count < 1 ? 0 : all.first / all.count),
        slope(all.count < 1 ? 0 : all.second * inverse_deviation * inverse_deviation / all.count) {}
};

}  // namespace tutti::math
