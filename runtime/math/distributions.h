#pragma once

#include <cstdint>
#include <numbers>

#include "runtime/math/random.h"

// Each gives the value at a place in a sample, from that sample's key. fp32 and fp64 draw the same, but for rounding.
namespace tutti::math {

// `sample` counts from the start of training.
TUTTI_PORTABLE std::uint64_t key_of_sample(std::uint64_t key, std::int64_t sample) {
  return random64(key, static_cast<std::uint64_t>(sample));
}

template <class T>
struct UniformDraw {
  // 24 bits, all of which fp32 holds, so that none rounds up to 1.
  TUTTI_PORTABLE T operator()(std::uint64_t key, std::uint32_t place) const {
    return T(static_cast<std::int32_t>(random32(key, place) >> 8U)) * T(0x1p-24);
  }
};

// Box and Muller's method.
template <class T>
struct NormalDraw {
  TUTTI_PORTABLE T operator()(std::uint64_t key, std::uint32_t place) const {
    const T radius = std::sqrt(-2 * std::log1p(-UniformDraw<T>()(key, place)));
    // Half a turn holds every value of the sine once, and there its series is short enough to run in vector lanes.
    const T angle = (UniformDraw<T>()(mix64(key), place) - T(0.5)) * std::numbers::pi_v<T>;
    const T square = angle * angle;
    const T tail = T(1.0 / 362880) - square * (T(1.0 / 39916800) - square * T(1.0 / 6227020800));
    return radius * angle *
           (1 - square * (T(1.0 / 6) - square * (T(1.0 / 120) - square * (T(1.0 / 5040) - square * tail))));
  }
};

class BernoulliDraw {
 public:
  explicit BernoulliDraw(double probability) : threshold_(static_cast<std::uint32_t>(probability * 0x1p31)) {}

  // 31 bits, so that a probability of 1 has a threshold too.
  TUTTI_PORTABLE std::uint8_t operator()(std::uint64_t key, std::uint32_t place) const {
    return random32(key, place) >> 1U < threshold_ ? 1 : 0;
  }

 private:
  std::uint32_t threshold_;
};

}  // namespace tutti::math
