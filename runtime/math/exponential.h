#pragma once

#include <cstdint>
#include <cstring>
#include <numbers>

#include "runtime/math/portable.h"

namespace tutti::math {

// exp(x) = power * exp(rest), with a power of two and a rest of at most half of ln 2. For |x| up to 87.
struct ExponentParts {
  float power = 0;
  float rest = 0;

  TUTTI_PORTABLE explicit ExponentParts(float x) {
    // Adding it leaves a whole number, with the exponent's bias, in the low bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    constexpr float kShortLn2 = 355.0F / 512;  // so few bits that its product with that number is exact
    const float rounded = x * std::numbers::log2e_v<float> + kRounder;
    const float whole = rounded - kRounder;
    rest = x - whole * kShortLn2 - whole * static_cast<float>(std::numbers::ln2 - kShortLn2);
    std::uint32_t bits = 0;
    memcpy(&bits, &rounded, sizeof bits);
    bits <<= 23U;
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    power = value;
  }
};

// exp(x) for an x that is not far above 0, as in a softmax. It is 0 where it would be denormal, and NaN stays NaN.
// Within 3 ulp, and inline: a call into the vector math library spills the loop's registers, and is slow at -infinity.
// A GPU takes two instructions, and is off by up to |x| ulp more.
TUTTI_PORTABLE float decay(float x) {
#ifdef __CUDA_ARCH__
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * std::numbers::log2e_v<float>));
  return result;
#else
  const auto [power, r] = ExponentParts(x);
  const float square = r * r;
  const float curve = (0.499992305F + 0.166671151F * r) + square * (0.041890309F + 0.00831252819F * r);
  const float result = ((1 + r) + square * curve) * power;
  return x < -87 ? 0 : result;
#endif
}

// a / b for a `b` from 1 to 2^126. A GPU's exact division has a branch, and costs more than the rest of an activation.
template <class T>
TUTTI_PORTABLE T quotient(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == sizeof(float)) {
    float reciprocal = 0;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(b));
    return a * reciprocal;
  }
#endif
  return a / b;
}

TUTTI_PORTABLE double decay(double x) {
  const double result = std::exp(x < -700 ? -700 : x);
  return x < -700 ? 0 : result;
}

}  // namespace tutti::math
