#pragma once

#include <cstdint>

#include "runtime/math/portable.h"

namespace tutti::math {

struct Division {
  std::int64_t quotient, remainder;
};

// Divides by multiplying (Granlund and Montgomery), since a GPU has no instruction for integer division.
class Divisor {
 public:
  Divisor() : Divisor(1) {}

  // The length of an empty axis divides nothing, so 0 counts as 1.
  explicit Divisor(std::int64_t value) : value_(value < 1 ? 1 : value) {
    while ((Product{1} << shift_) < static_cast<Product>(value_)) ++shift_;
    multiplier_ = static_cast<std::uint64_t>((((Product{1} << shift_) - value_) << 64U) / value_) + 1;
  }

  [[nodiscard]] TUTTI_PORTABLE std::int64_t value() const { return value_; }

  // The dividend must not be negative.
  [[nodiscard]] TUTTI_PORTABLE Division divide(std::int64_t dividend) const {
    const auto bits = static_cast<std::uint64_t>(dividend);
#ifdef __CUDA_ARCH__
    const std::uint64_t high = __umul64hi(bits, multiplier_);
#else
    const auto high = static_cast<std::uint64_t>((Product{bits} * multiplier_) >> 64U);
#endif
    const auto quotient = static_cast<std::int64_t>((high + bits) >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  using Product = __uint128_t;

  std::int64_t value_;
  std::uint64_t multiplier_ = 0;
  unsigned shift_ = 0;
};

}  // namespace tutti::math
