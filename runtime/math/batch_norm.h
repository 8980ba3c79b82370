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

struct ChannelMoments {
  double count, mean, variance;

  // From the sums of the distances to `origin` and of their squares. With an origin among the values, one pass is
  // enough, and a mean far from zero costs no precision.
  TUTTI_PORTABLE ChannelMoments(std::int64_t rows, double origin, double sum, double squares)
      : count(rows < 1 ? 1 : static_cast<double>(rows)),
        mean(origin + sum / count),
        variance(Relu::value((squares - sum * sum / count) / count)) {}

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

  // From the sums of dy and of dy * (x - mean).
  TUTTI_PORTABLE ChannelGradients(std::int64_t rows, double inverse_deviation, double sum, double moment)
      : weight(moment * inverse_deviation),
        bias(sum),
        offset(rows < 1 ? 0 : sum / static_cast<double>(rows)),
        slope(rows < 1 ? 0 : weight * inverse_deviation / static_cast<double>(rows)) {}
};

}  // namespace tutti::math
