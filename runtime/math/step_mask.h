#pragma once

#include <cstdint>

#include "runtime/math/portable.h"

// A mask [samples, steps] is 0 at the padded steps of sequences. Without one, all steps are real.
namespace tutti::math {

TUTTI_PORTABLE bool is_real(const std::int32_t* mask, std::int64_t step) { return mask == nullptr || mask[step] != 0; }

// Each real step's part in a sample's mean.
template <class T>
TUTTI_PORTABLE T step_weight(const std::int32_t* mask, std::int64_t sample, std::int64_t steps) {
  std::int64_t real = steps;
  for (std::int64_t t = 0; mask != nullptr && t < steps; ++t) real -= mask[sample * steps + t] == 0 ? 1 : 0;
  return real == 0 ? 0 : 1 / static_cast<T>(real);
}

}  // namespace tutti::math
