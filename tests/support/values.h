#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <vector>

#include "runtime/base/dtype.h"

namespace tutti::test {

// A tensor's values in logical row-major order, whatever its dtype and layout.
using Values = std::vector<double>;

// Draws the same on every standard library, and only values that fp32 holds exactly, so that all dtypes see one input.
class Random {
 public:
  explicit Random(std::uint64_t seed);

  // Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool coin() { return between(0, 1) == 1; }
  template <class T = std::int64_t>
  T pick(std::initializer_list<std::type_identity_t<T>> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }

  Values values(std::int64_t count, double low = -1, double high = 1);
  // Within [-4, 4], and well apart from zero and each other: finite differences must not step over a kink.
  Values spaced_values(std::int64_t count);

 private:
  std::uint64_t key_;
  std::uint64_t counter_ = 0;
};

double dot(const Values& a, const Values& b);
// a + factor * b
Values add_scaled(Values a, double factor, const Values& b);
Values scaled(Values values, double factor);
Values rounded_to_bf16(Values values);
Values slice(const Values& values, std::int64_t begin, std::int64_t end);

// Room for the rounding in a sum of some thousand terms; in 16 bits, whose sums are taken in fp32, for storing twice.
constexpr double tolerance_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bf16 ? 0x1p-7 : 0x1p-9;
  return dtype == DType::f64 ? 1e-12 : 2e-5;
}

// The tolerance is relative to a value's own size plus the typical size, taken as at least 1. NaN matches only NaN.
void check_close(std::string_view what, const Values& actual, const Values& expected, double tolerance);

inline constexpr double kDifferenceStep = 1e-6;
// Checks a gradient against an objective's change from -kDifferenceStep to +kDifferenceStep along a direction.
void check_slope(std::string_view what, const Values& gradient, const Values& direction, double change);

}  // namespace tutti::test
