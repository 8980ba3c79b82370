#pragma once

#include "runtime/math/activations.h"

// Sigmoid and tanh for loops that take several of each. In fp32 they are right to a few units in the last place, and
// have neither a branch nor a call, so such a loop vectorises and keeps its values in registers. NaN passes through.
namespace tutti::math {

// exp(x) - 1, with x limited to [-80, 80].
TUTTI_PORTABLE float bounded_expm1(float x) {
  // Not two comparisons: the compiler would work out both limits' results, and choose among three at the end.
  const float size = std::fabs(x);
  const auto [power, r] = ExponentParts(std::copysign(size > 80 ? 80.0F : size, x));
  const float square = r * r;
  const float series = (1.0F / 2 + r * (1.0F / 6)) +
                       square * ((1.0F / 24 + r * (1.0F / 120)) + square * (1.0F / 720 + r * (1.0F / 5040)));
  return power * (r + square * series) + (power - 1);
}

TUTTI_PORTABLE float gate_sigmoid(float x) { return 1 / (2 + bounded_expm1(-x)); }
TUTTI_PORTABLE double gate_sigmoid(double x) { return Sigmoid::value(x); }

TUTTI_PORTABLE float gate_tanh(float x) {
  const float grown = bounded_expm1(2 * x);
  return grown / (grown + 2);
}
TUTTI_PORTABLE double gate_tanh(double x) { return Tanh::value(x); }

}  // namespace tutti::math
