#include <numbers>

#include "runtime/base/error.h"
#include "runtime/ops/expression.h"

namespace tutti::ops {

std::optional<Term> chain_rule(math::Function function, const std::vector<Term>& operands, Term y, int operand,
                               Term seed) {
  using F = math::Function;
  const auto number = [&](double value) { return seed.builder->constant(value); };
  const Term zero = number(0);
  const Term one = number(1);
  const Term x = operands[operand];
  const Term a = operands.front();
  const Term b = operands.back();
  const bool is_first = operand == 0;
  const Term other = is_first ? b : a;
  const auto bell = [&] { return number(2 * std::numbers::inv_sqrtpi) * call(F::exp, -(x * x)); };
  const auto if_wins = [&](Term loses) {
    return where(call(F::equal, a, b), number(0.5) * seed, where(loses, zero, seed));
  };
  // clang-format off
  switch (function) {
    case F::negate: return -seed;
    case F::abs: return seed * call(F::sign, x);
    case F::sqrt: return seed / (y + y);
    case F::exp: return seed * y;
    case F::expm1: return seed * (y + one);
    case F::log: return seed / x;
    case F::log1p: return seed / (x + one);
    case F::sin: return seed * call(F::cos, x);
    case F::cos: return -seed * call(F::sin, x);
    case F::tan: return seed * (one + y * y);
    case F::asin: return seed / call(F::sqrt, one - x * x);
    case F::acos: return -seed / call(F::sqrt, one - x * x);
    case F::atan: return seed / (one + x * x);
    case F::sinh: return seed * call(F::cosh, x);
    case F::cosh: return seed * call(F::sinh, x);
    case F::asinh: return seed / call(F::sqrt, x * x + one);
    case F::acosh: return seed / call(F::sqrt, x * x - one);
    case F::atanh: return seed / (one - x * x);
    case F::erf: return seed * bell();
    case F::erfc: return -seed * bell();
    case F::lgamma: return seed * call(F::digamma, x);
    case F::digamma: return seed * call(F::trigamma, x);
    case F::relu: return where(call(F::less_equal, y, zero), zero, seed);
    case F::gelu: return seed * call(F::gelu_slope, x);
    case F::tanh_gelu: return seed * call(F::tanh_gelu_slope, x);
    case F::silu: return seed * call(F::silu_slope, x);
    case F::tanh: return seed * (one - y * y);
    case F::sigmoid: return seed * (y * (one - y));
    case F::add: return seed;
    case F::subtract: return is_first ? seed : -seed;
    case F::multiply: return seed * other;
    case F::divide: return is_first ? seed / b : -seed * (a / b / b);
    case F::pow:
      return is_first ? where(call(F::equal, b, zero), zero, seed * (b * call(F::pow, a, b - one)))
                      : where(call(F::equal, a, zero) * call(F::less_equal, zero, b), zero, seed * (y * call(F::log, a)));
    case F::maximum: return if_wins(call(F::less, x, other));
    case F::minimum: return if_wins(call(F::less, other, x));
    case F::fmod: return is_first ? seed : -seed * call(F::trunc, a / b);
    case F::atan2: return seed * (is_first ? b : -a) / (a * a + b * b);
    case F::where:
      if (is_first) return std::nullopt;
      return operand == 1 ? where(a, seed, zero) : where(a, zero, seed);
    case F::gelu_slope: case F::tanh_gelu_slope: case F::silu_slope: case F::trigamma:
      fail("{} has no gradient", math::kFunctionNames.at(static_cast<int>(function)));
    default: return std::nullopt;  // steps and comparisons
  }
  // clang-format on
}

}  // namespace tutti::ops
