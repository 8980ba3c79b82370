#include "tests/support/values.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <string>

#include "runtime/math/half.h"
#include "runtime/math/random.h"

namespace tutti::test {
namespace {

double typical_size(const Values& values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return std::max(1.0, std::sqrt(squares / static_cast<double>(values.size())));
}

// Empty if there is none.
std::string first_mismatch(const Values& actual, const Values& expected, double tolerance) {
  if (actual.size() != expected.size()) return fmt::format("{} values, not {}", actual.size(), expected.size());
  const double typical = typical_size(expected);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (std::isfinite(e) && std::abs(a - e) <= tolerance * (typical + std::abs(e))) continue;
    return fmt::format("value {} of {} is {}, not {}", i, actual.size(), a, e);
  }
  return "";
}

}  // namespace

Random::Random(std::uint64_t seed) : key_(math::mix64(seed + 1)) {}

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(math::random64(key_, counter_++) % static_cast<std::uint64_t>(high - low + 1));
}

Values Random::values(std::int64_t count, double low, double high) {
  Values drawn(count);
  for (double& value : drawn) value = static_cast<float>(low + (high - low) * math::uniform(key_, counter_++));
  return drawn;
}

Values Random::spaced_values(std::int64_t count) {
  const double spacing = 4 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(count)));
  Values drawn(count);
  for (std::int64_t i = 0; i < count; ++i) {
    drawn[i] = static_cast<double>(coin() ? i + 1 : -i - 1) * spacing;
    std::swap(drawn[i], drawn[between(0, i)]);
  }
  return drawn;
}

double dot(const Values& a, const Values& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Values add_scaled(Values a, double factor, const Values& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b.at(i);
  return a;
}

Values scaled(Values values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

Values rounded_to_bf16(Values values) {
  for (double& value : values) value = math::BFloat16(static_cast<float>(value));
  return values;
}

Values slice(const Values& values, std::int64_t begin, std::int64_t end) {
  return {values.begin() + begin, values.begin() + end};
}

void check_close(std::string_view what, const Values& actual, const Values& expected, double tolerance) {
  const std::string mismatch = first_mismatch(actual, expected, tolerance);
  CHECK_MESSAGE(mismatch.empty(), fmt::format("{}: {}", what, mismatch));
}

void check_slope(std::string_view what, const Values& gradient, const Values& direction, double change) {
  const double measured = change / (2 * kDifferenceStep);
  const double claimed = dot(gradient, direction);
  const bool agree = std::abs(claimed - measured) <= 1e-7 * (1 + std::sqrt(dot(gradient, gradient)));
  CHECK_MESSAGE(agree, fmt::format("{}: the slope is {}, but finite differences give {}", what, claimed, measured));
}

}  // namespace tutti::test
