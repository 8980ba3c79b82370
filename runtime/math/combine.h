#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/math/portable.h"

// How a reduction or a scatter joins values. NaN wins, as in PyTorch.
namespace tutti::math {

enum class Combine : std::uint8_t { sum, max, min };

inline constexpr std::array kCombineNames{"sum", "max", "min"};

template <class T>
TUTTI_PORTABLE T identity_of(Combine combine) {
  using Limits = std::numeric_limits<T>;
  if (combine == Combine::sum) return 0;
  if constexpr (Limits::has_infinity) return combine == Combine::max ? -Limits::infinity() : Limits::infinity();
  return combine == Combine::max ? Limits::lowest() : Limits::max();
}

template <class T>
TUTTI_PORTABLE T combined(Combine combine, T a, T b) {
  if (combine == Combine::sum) {
    if constexpr (std::is_integral_v<T>) return T(std::int64_t{a} + b);  // wraps around
    return a + b;
  }
  const T extreme = (combine == Combine::max ? b > a : b < a) ? b : a;
  return b != b ? b : extreme;  // NOLINT(misc-redundant-expression): a test for NaN that integers can take too
}

}  // namespace tutti::math
