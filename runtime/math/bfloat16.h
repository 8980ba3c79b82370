#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "runtime/base/dtype.h"
#include "runtime/math/portable.h"

namespace tutti::math {

// The upper half of a float. It is only stored: arithmetic happens in float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  // To the nearest, ties to even. NaN stays NaN.
  TUTTI_PORTABLE explicit BFloat16(float value) {
    std::uint32_t wide = 0;
    memcpy(&wide, &value, sizeof wide);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U);
  }

  TUTTI_PORTABLE operator float() const {
    const std::uint32_t wide = std::uint32_t{bits} << 16U;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
  }
};

// What values that are stored as `Stored` are computed in.
template <class Stored>
using Wide = std::conditional_t<std::is_same_v<Stored, BFloat16>, float, Stored>;

// Like with_float_type, with BFloat16 too.
template <class Body>
auto with_stored_float_type(DType dtype, Body body) {
  return dtype == DType::bf16 ? body(BFloat16{}) : with_float_type(dtype, body);
}

}  // namespace tutti::math
