#pragma once

#include <limits>
#include <span>

#include "runtime/math/half.h"

namespace tutti::math {

// Of values in the host's memory. There is no early exit, so that the loop vectorises.
inline bool all_finite(std::span<const std::byte> bytes, DType dtype) {
  return with_stored_float_type(dtype, [&]<class T>(T) {
    int finite = 1;
    for (const T value : std::span(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T))) {
      finite &= static_cast<int>(std::abs(Wide<T>(value)) <= std::numeric_limits<Wide<T>>::max());
    }
    return finite != 0;
  });
}

}  // namespace tutti::math
