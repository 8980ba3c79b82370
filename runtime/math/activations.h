#pragma once

#include <cstdint>

#include "runtime/math/portable.h"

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
    return 1 / (1 + std::exp(x < -80 ? T(80) : (x > 80 ? T(-80) : -x)));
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
  template <class T>
  TUTTI_PORTABLE static T normal_cdf(T x) {
    return T(0.5) * (1 + std::erf(x * T(0.70710678118654752440)));
  }
  template <class T>
  TUTTI_PORTABLE static T value(T x) {
    return x * normal_cdf(x);
  }
  template <class T>
  TUTTI_PORTABLE static T slope(T x) {
    return normal_cdf(x) + x * T(0.39894228040143267794) * std::exp(T(-0.5) * x * x);
  }
};

enum class ActivationKind : std::uint8_t { relu, gelu, silu, tanh, sigmoid };

template <class Body>
auto with_activation(ActivationKind kind, Body body) {
  switch (kind) {
    case ActivationKind::gelu:
      return body(Gelu{});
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
