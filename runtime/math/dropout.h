#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/math/random.h"

namespace tutti::math {

template <class T>
class DropoutMask {
 public:
  DropoutMask(double rate, std::uint64_t key)
      : key_(key),
        threshold_(static_cast<std::uint32_t>(std::min(rate * 0x1p32, 0x1p32 - 1))),
        scale_(rate < 1 ? T(1 / (1 - rate)) : 0) {}

  // `sample` counts from the start of training.
  [[nodiscard]] TUTTI_PORTABLE std::uint64_t sample_key(std::int64_t sample) const {
    return random64(key_, static_cast<std::uint64_t>(sample));
  }

  // What the value at this place in the sample is multiplied by.
  [[nodiscard]] TUTTI_PORTABLE T factor(std::uint64_t sample_key, std::int64_t place) const {
    return random32(sample_key, static_cast<std::uint32_t>(place)) >= threshold_ ? scale_ : T(0);
  }

 private:
  std::uint64_t key_;
  std::uint32_t threshold_;
  T scale_;
};

}  // namespace tutti::math
