#pragma once

#include <cstdint>

#include "runtime/math/activations.h"
#include "runtime/math/divisor.h"

// Losses that compare one output `x` with one target `t`.
namespace tutti::math {

// A target that is left out of the loss is this label, or NaN among values.
inline constexpr int kNoLabel = -1;

template <class T>
TUTTI_PORTABLE bool is_missing(T target) {
  return std::isnan(target);
}

template <class T>
TUTTI_PORTABLE bool is_left_out(T target, T weight) {
  return is_missing(target) || is_missing(weight);
}

// A weight of 0 or NaN gives 0 even for an infinite value, such as the loss against a masked fill value.
template <class T>
TUTTI_PORTABLE T weighted(T value, T weight) {
  return weight > 0 ? weight * value : T(0);
}

// Weights that each cover a run of neighbouring terms of the loss.
template <class T>
struct SampleWeights {
  const T* values = nullptr;  // absent if all are 1
  Divisor run;

  [[nodiscard]] TUTTI_PORTABLE T of(std::int64_t term) const {
    return values == nullptr ? T(1) : values[run.divide(term).quotient];
  }
};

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

// Sums for one class over the positions that have a target t, where the class has the probability p.
struct DiceSums {
  double overlap = 0;  // of p t
  double size = 0;     // of p + t
  double correct = 0;  // of the targets
  double targets = 0;  // each position is that of one class

  TUTTI_PORTABLE DiceSums& operator+=(const DiceSums& other) {
    overlap += other.overlap;
    size += other.size;
    correct += other.correct;
    targets += other.targets;
    return *this;
  }
};

// The derivative of one class's Dice loss by its probability at a position.
template <class T>
struct DiceSlope {
  T by_size = 0;
  T by_overlap = 0;

  [[nodiscard]] TUTTI_PORTABLE T at(T t) const { return by_size + t * by_overlap; }
};

struct Dice {
  double smoothing;

  // Without smoothing, a class that is neither there nor predicted has the limit of one that is barely predicted.
  [[nodiscard]] TUTTI_PORTABLE double value(const DiceSums& sums) const {
    const double size = sums.size + smoothing;
    return size == 0 ? 1 : 1 - (2 * sums.overlap + smoothing) / size;
  }
  template <class T>
  [[nodiscard]] TUTTI_PORTABLE DiceSlope<T> slope(const DiceSums& sums, double factor) const {
    const double size = sums.size + smoothing;
    if (2 * sums.overlap + smoothing == 0) return {};  // then each p t is 0, and the sigmoid or softmax is flat
    return {T(factor * (2 * sums.overlap + smoothing) / size / size), T(-2 * factor / size)};
  }
};

}  // namespace tutti::math
