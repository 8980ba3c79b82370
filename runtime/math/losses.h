#pragma once

#include <cstdint>

#include "runtime/math/activations.h"

// Losses that compare one output `x` with one target `t`.
namespace tutti::math {

// A target that is left out of the loss is this label, or NaN among values.
inline constexpr int kNoLabel = -1;

template <class T>
TUTTI_PORTABLE bool is_missing(T target) {
  return std::isnan(target);
}

struct SquaredError {
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T value(T x, T t) const {
    return (x - t) * (x - t);
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T slope(T x, T t) const {
    return 2 * (x - t);
  }
};

struct AbsoluteError {
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T value(T x, T t) const {
    return std::abs(x - t);
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T slope(T x, T t) const {
    return x > t ? T(1) : (x < t ? T(-1) : T(0));
  }
};

struct Huber {
  double delta;
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T value(T x, T t) const {
    const T error = std::abs(x - t);
    return error < T(delta) ? error * error / 2 : T(delta) * (error - T(delta) / 2);
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T slope(T x, T t) const {
    return x - t > T(delta) ? T(delta) : (t - x > T(delta) ? T(-delta) : x - t);
  }
};

struct BinaryCrossEntropy {
  double positive_weight;
  template <class T>
  TUTTI_PORTABLE static bool is_correct(T x, T t) {
    return (x > 0) == (t > T(0.5));
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T value(T x, T t) const {
    const T tail = std::log1p(std::exp(-std::abs(x)));
    return (1 - t) * (Relu::value(x) + tail) + T(positive_weight) * t * (Relu::value(-x) + tail);
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE T slope(T x, T t) const {
    const T positive = T(positive_weight) * t;
    return (positive + 1 - t) * Sigmoid::value(x) - positive;
  }
};

}  // namespace tutti::math
