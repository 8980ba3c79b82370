#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/math/exponential.h"

namespace tutti::math {

// `slope` takes the output if kSlopeFromOutput, which frees the input's memory early, and else the input.

struct Relu {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    return x < 0 ? T(0) : x;  // this way round, NaN passes through
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T y) {
    return y > 0 ? T(1) : T(0);
  }
};

struct Sigmoid {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    // The bound keeps exp on the math library's fast path; the result is below 1e-34 either way.
    return quotient(T(1), 1 + std::exp(x < -80 ? T(80) : (x > 80 ? T(-80) : -x)));
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T y) {
    return y * (1 - y);
  }
};

struct Tanh {
  static constexpr bool kSlopeFromOutput = true;
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    return std::tanh(x);
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T y) {
    return 1 - y * y;
  }
};

struct Silu {
  static constexpr bool kSlopeFromOutput = false;
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    return x * Sigmoid::value(x);
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T x) {
    const T gate = Sigmoid::value(x);
    return gate * (1 + x * (1 - gate));
  }
};

struct Gelu {
  static constexpr bool kSlopeFromOutput = false;
  TUTTI_PORTABLE static double normal_cdf(double x) { return 0.5 * (1 + std::erf(x * 0.70710678118654752440)); }
  // The tail over the bell curve is a minimax polynomial, good to 2e-7 of its value. `slope` shares the exponential.
  TUTTI_PORTABLE static float normal_cdf(float x) {
    const float t = quotient(1.0F, 1 + 0.3125F * std::fabs(x));
    const float square = t * t;
    const float low = (0.124665621F + 0.12485594F * t) + square * (0.109951511F + 0.104532138F * t);
    const float high = (-0.00296638872F + 0.138751188F * t) + square * (-0.134914001F + 0.0351240912F * t);
    const float tail = t * (low + square * square * high) * decay(-0.5F * x * x);
    return x < 0 ? tail : 1 - tail;
  }
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    return x * normal_cdf(x);
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T x) {
    return normal_cdf(x) + x * T(0.39894228040143267794) * decay(T(-0.5) * x * x);
  }
};

// x (1 + tanh(u)) / 2, as x sigmoid(2 u).
struct TanhGelu {
  static constexpr bool kSlopeFromOutput = false;
  static constexpr double kLinear = 1.59576912160573071176;  // 2 sqrt(2 / pi)
  static constexpr double kCubic = kLinear * 0.044715;
  template <class T>
  TUTTI_PORTABLE static T lesser_odds(T x) {
    return decay(-std::fabs(x) * (T(kLinear) + T(kCubic) * x * x));
  }
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    const T odds = lesser_odds(x);
    return quotient(x * (x < 0 ? odds : T(1)), 1 + odds);
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T x) {
    const T odds = lesser_odds(x);
    const T share = quotient(T(1), 1 + odds);
    const T bend = x * (T(kLinear) + T(3 * kCubic) * x * x) * odds * share;
    return ((x < 0 ? odds : T(1)) + (odds == 0 ? T(0) : bend)) * share;  // the cube may have overflowed
  }
};

enum class ActivationKind : std::uint8_t { relu, gelu, silu, tanh, sigmoid, tanh_gelu };

// In the order of the kinds. Each is a layer of this name, except that tanh_gelu is an option of gelu.
inline constexpr std::array kActivationNames{"relu", "gelu", "silu", "tanh", "sigmoid", "tanh_gelu"};

inline const char* name_of(ActivationKind kind) { return kActivationNames.at(static_cast<std::size_t>(kind)); }

template <class Body>
auto with_activation(ActivationKind kind, Body body) {
  switch (kind) {
    case ActivationKind::gelu:
      return body(Gelu{});
    case ActivationKind::tanh_gelu:
      return body(TanhGelu{});
    case ActivationKind::silu:
      return body(Silu{});
    case ActivationKind::tanh:
      return body(Tanh{});
    case ActivationKind::sigmoid:
      return body(Sigmoid{});
    case ActivationKind::relu:
      break;
  }
  return body(Relu{});
}

}  // namespace tutti::math
