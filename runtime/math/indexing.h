#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "runtime/math/portable.h"

// What both back ends' kernels for runtime/ops/indexing.h share.
namespace tutti::math {

TUTTI_PORTABLE bool is_within(std::int32_t index, std::int64_t length) { return index >= 0 && index < length; }

// What an index out of range leaves.
template <class T>
TUTTI_PORTABLE T spoiled() {
  return std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::quiet_NaN();
}

// A running sum as a T. One that an integer cannot hold is spoiled.
template <class T>
TUTTI_PORTABLE T narrowed_sum(double sum) {
  if constexpr (std::is_integral_v<T>) return std::abs(sum) <= std::numeric_limits<T>::max() ? T(sum) : spoiled<T>();
  return T(sum);
}

// Keys rise as the values do, or fall if `descending`. The two zeros are equal, and so are all NaNs, above infinity.
TUTTI_PORTABLE std::uint64_t sort_key(double value, bool descending) {
  constexpr std::uint64_t kSign = std::uint64_t{1} << 63U;
  std::uint64_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const std::uint64_t magnitude = bits & ~kSign;
  const std::uint64_t key = std::isnan(value) ? ~std::uint64_t{0} : (value < 0 ? kSign - magnitude : kSign + magnitude);
  return descending ? ~key : key;
}

}  // namespace tutti::math
