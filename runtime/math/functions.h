#pragma once

#include <array>
#include <cstdint>
#include <numbers>

#include "runtime/math/activations.h"
#include "runtime/math/combine.h"
#include "runtime/math/half.h"

// What a Map's expression is made of. Truth is 1, and falsehood 0.
namespace tutti::math {

// clang-format off
enum class Function : std::uint8_t {
  input, position, constant,
  negate, abs, sign, floor, ceil, round, trunc, sqrt, exp, expm1, log, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh,
  asinh, acosh, atanh, erf, erfc, lgamma, digamma, relu, gelu, tanh_gelu, silu, tanh, sigmoid,
  gelu_slope, tanh_gelu_slope, silu_slope, trigamma,
  add, subtract, multiply, divide, pow, maximum, minimum, fmod, atan2, equal, less, less_equal,
  where
};

inline constexpr std::array kFunctionNames{
  "input", "position", "constant",
  "negate", "abs", "sign", "floor", "ceil", "round", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan",
  "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc", "lgamma", "digamma", "relu", "gelu",
  "tanh_gelu", "silu", "tanh", "sigmoid",
  "gelu_slope", "tanh_gelu_slope", "silu_slope", "trigamma",
  "add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "fmod", "atan2", "equal", "less", "less_equal",
  "where"};
// clang-format on

constexpr int arity_of(Function function) {
  if (function < Function::negate) return 0;
  return function < Function::add ? 1 : (function < Function::where ? 2 : 3);
}

// Whether it takes a few cycles, and gives the same bits in any vector lane.
constexpr bool is_cheap(Function f) {
  using enum Function;
  return f <= trunc || f == relu || (f >= add && f != pow && f != fmod && f != atan2);
}

TUTTI_PORTABLE double exponential(double x) { return std::exp(x); }

TUTTI_PORTABLE float exponential(float x) {
  constexpr float kShift = 20;
  constexpr float kShifted = 485165195.4F;  // exp(kShift)
  const float result = decay(x > 80 ? (x > 100 ? 100 : x) - kShift : x);
  return x > 80 ? result * kShifted : result;
}

// The first or second derivative of lgamma: mirrored to the right half, shifted up, and then by the asymptotic series.
TUTTI_PORTABLE double polygamma(bool is_second, double x) {
  constexpr double kPi = std::numbers::pi;
  const bool is_mirrored = x < 0;
  double z = is_mirrored ? 1 - x : x;
  double sum = 0;
  for (int shift = 0; shift < 12; ++shift, z += 1) sum += is_second ? 1 / (z * z) : -1 / z;
  const double r = 1 / (z * z);
  sum += is_second ? (1 + 0.5 / z + r * (1. / 6 - r * (1. / 30 - r * (1. / 42 - r / 30)))) / z
                   : std::log(z) - 0.5 / z - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r / 240)));
  if (!is_mirrored) return sum;
  const double cosecant = kPi / std::sin(kPi * x);
  return is_second ? cosecant * cosecant - sum : sum - cosecant * std::cos(kPi * x);
}

// Of a function that has operands. It ignores those that it does not take.
template <class T>
TUTTI_PORTABLE T evaluate(Function function, T a, T b, T c) {
  // clang-format off
  switch (function) {
    case Function::negate: return -a;
    case Function::abs: return std::fabs(a);
    case Function::sign: return (a > 0 ? T(1) : T(0)) - (a < 0 ? T(1) : T(0));
    case Function::floor: return std::floor(a);
    case Function::ceil: return std::ceil(a);
    case Function::round: return std::rint(a);
    case Function::trunc: return std::trunc(a);
    case Function::sqrt: return std::sqrt(a);
    case Function::exp: return exponential(a);
    case Function::expm1: return std::expm1(a);
    case Function::log: return std::log(a);
    case Function::log1p: return std::log1p(a);
    case Function::sin: return std::sin(a);
    case Function::cos: return std::cos(a);
    case Function::tan: return std::tan(a);
    case Function::asin: return std::asin(a);
    case Function::acos: return std::acos(a);
    case Function::atan: return std::atan(a);
    case Function::sinh: return std::sinh(a);
    case Function::cosh: return std::cosh(a);
    case Function::asinh: return std::asinh(a);
    case Function::acosh: return std::acosh(a);
    case Function::atanh: return std::atanh(a);
    case Function::erf: return std::erf(a);
    case Function::erfc: return std::erfc(a);
    case Function::lgamma: return std::lgamma(a);
    case Function::digamma: return T(polygamma(false, a));
    case Function::relu: return Relu::value(a);
    case Function::gelu: return Gelu::value(a);
    case Function::tanh_gelu: return TanhGelu::value(a);
    case Function::silu: return Silu::value(a);
    case Function::tanh: return Tanh::value(a);
    case Function::sigmoid: return Sigmoid::value(a);
    case Function::gelu_slope: return Gelu::slope(a);
    case Function::tanh_gelu_slope: return TanhGelu::slope(a);
    case Function::silu_slope: return Silu::slope(a);
    case Function::trigamma: return T(polygamma(true, a));
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::multiply: return a * b;
    case Function::divide: return a / b;
    case Function::pow: return std::pow(a, b);
    case Function::maximum: return combined(Combine::max, a, b);
    case Function::minimum: return combined(Combine::min, a, b);
    case Function::fmod: return std::fmod(a, b);
    case Function::atan2: return std::atan2(a, b);
    case Function::equal: return a == b ? T(1) : T(0);
    case Function::less: return a < b ? T(1) : T(0);
    case Function::less_equal: return a <= b ? T(1) : T(0);
    case Function::where: return a != 0 ? b : c;
    default: return a;
  }
  // clang-format on
}

template <class Body>
auto with_stored_type(DType dtype, Body body) {
  if (dtype == DType::i32) return body(std::int32_t{});
  if (dtype == DType::u8) return body(std::uint8_t{});
  return with_stored_float_type(dtype, body);
}

// A result as a tensor of this type holds it. An integer saturates, and takes NaN for its lowest value.
template <class Stored, class T>
TUTTI_PORTABLE Stored stored_as(T value) {
  if constexpr (std::is_same_v<Stored, std::uint8_t>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<Stored, std::int32_t>) {
    const double wide = value;
    return static_cast<Stored>(wide > -0x1p31 ? (wide < 0x1p31 - 1 ? wide : 0x1p31 - 1) : -0x1p31);
  } else if constexpr (std::is_floating_point_v<Stored>) {
    return static_cast<Stored>(value);
  } else {
    return Stored(static_cast<float>(value));
  }
}

}  // namespace tutti::math
