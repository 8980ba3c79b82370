#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "runtime/base/dtype.h"
#include "runtime/math/portable.h"

// The 16-bit floats. They are only stored: arithmetic happens in float. Both round to the nearest, with ties to even,
// and NaN stays NaN.
namespace tutti::math {

// std::bit_cast, for a GPU too.
template <class To, class From>
TUTTI_PORTABLE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  TUTTI_PORTABLE explicit BFloat16(float value) : bits(static_cast<std::uint16_t>(pair(value, 0))) {}

  TUTTI_PORTABLE operator float() const { return same_bits<float>(std::uint32_t{bits} << 16U); }

  // Two neighbours in memory, which a GPU rounds in one instruction.
  TUTTI_PORTABLE static std::uint32_t pair(float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint32_t both = 0;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
    return both;
#else
    return rounded(first) | rounded(second) << 16U;
#endif
  }

 private:
  TUTTI_PORTABLE static std::uint32_t rounded(float value) {
    const auto wide = same_bits<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    return (is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U;
  }
};

// IEEE 754's binary16, whose largest value is 65,504.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;

  TUTTI_PORTABLE explicit Float16(float value) : bits(static_cast<std::uint16_t>(pair(value, 0))) {}

  TUTTI_PORTABLE operator float() const {
#ifdef __CUDA_ARCH__
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t size = bits & 0x7fffU;
    const float subnormal = static_cast<float>(size) * 0x1p-24F;
    const std::uint32_t normal = (size << 13U) + (size >= kInfinity ? 2 * kRebias : kRebias);
    return same_bits<float>((size < 0x400U ? same_bits<std::uint32_t>(subnormal) : normal) | (bits & 0x8000U) << 16U);
#endif
  }

  TUTTI_PORTABLE static std::uint32_t pair(float first, float second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint32_t both = 0;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
    return both;
#else
    return rounded(first) | rounded(second) << 16U;
#endif
  }

 private:
  static constexpr std::uint32_t kInfinity = 0x7c00U;
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23U;  // between the two formats' exponents

  TUTTI_PORTABLE static std::uint32_t rounded(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t narrow = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    const float size = std::fabs(value);
    const auto wide = same_bits<std::uint32_t>(size);
    // Next to 0.5, floats lie as far apart as the subnormals do here, so the addition rounds.
    const std::uint32_t subnormal = same_bits<std::uint32_t>(size + 0.5F) - same_bits<std::uint32_t>(0.5F);
    const std::uint32_t normal = (wide - kRebias + 0xfffU + ((wide >> 13U) & 1U)) >> 13U;
    const std::uint32_t beyond = std::isnan(size) ? kInfinity | 0x200U : kInfinity;
    const std::uint32_t sign = same_bits<std::uint32_t>(value) >> 31U << 15U;
    return sign | (size < 0x1p-14F ? subnormal : (size < 0x1p16F ? normal : beyond));
#endif
  }
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;

// What values that are stored as `Stored` are computed in.
template <class Stored>
using Wide = std::conditional_t<kIsHalf<Stored>, float, Stored>;

template <class Body>
auto with_half_type(DType dtype, Body body) {
  return dtype == DType::bf16 ? body(BFloat16{}) : body(Float16{});
}

// Like with_float_type, with the 16-bit types too.
template <class Body>
auto with_stored_float_type(DType dtype, Body body) {
  return is_half(dtype) ? with_half_type(dtype, body) : with_float_type(dtype, body);
}

}  // namespace tutti::math
