#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/passes/differentiate.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

constexpr std::int64_t kSamples = 8;
constexpr std::int64_t kLength = 4099;
constexpr std::int64_t kCount = kSamples * kLength;

struct Draw {
  double rate = 0.5;
  std::uint64_t key = 7;
  std::int64_t first_sample = 0;
  DType dtype = DType::f32;
};

// Gives 1 for each value kept, after checking that both directions apply that mask and scale what it keeps.
Values mask_of(Device& device, Random& random, const Draw& draw) {
  Rig rig(device, draw.dtype);
  const TensorType type = rig.type({kSamples, kLength});
  Values x = random.values(kCount, 1, 2);
  Values dy = random.values(kCount);
  const TensorId input = rig.parameter(type, x);
  const TensorId control = rig.control({.samples = kSamples, .first_sample = draw.first_sample});
  const TensorId output = ops::dropout(rig.graph(), rig.copy_to_arena(input), control, draw.rate, draw.key);
  const TensorId kept = rig.keep(output);
  differentiate(rig.graph(), output, rig.copy_to_arena(rig.input(type, dy)), false);
  rig.run();

  const Values y = rig.read(kept);
  Values mask(kCount);
  for (std::int64_t i = 0; i < kCount; ++i) {
    mask[i] = y[i] == 0 ? 0 : 1;
    const double factor = y[i] == 0 ? 0 : 1 / (1 - draw.rate);
    x[i] *= factor;
    dy[i] *= factor;
  }
  check_close("output", y, x, tolerance_of(draw.dtype));
  check_close("gradient", rig.read(rig.gradient(input)), dy, tolerance_of(draw.dtype));
  return mask;
}

Values samples_of(const Values& mask, std::int64_t begin, std::int64_t end) {
  return slice(mask, begin * kLength, end * kLength);
}

// Allows five standard deviations.
void check_share_of_zeros(const Values& values, double probability) {
  const auto count = static_cast<double>(values.size());
  const double share = static_cast<double>(std::count(values.begin(), values.end(), 0.0)) / count;
  CHECK(std::abs(share - probability) <= 5 * std::sqrt(probability * (1 - probability) / count));
}

// Independent masks of rate 0.5 agree in half of their values.
void check_unrelated(const Values& a, const Values& b) { check_share_of_zeros(add_scaled(a, -1, b), 0.5); }

TEST_SUITE_BEGIN("dropout");

TEST_CASE("dropout drops its rate, from none to all") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (const double rate : {0.0, 0.1, 0.5, 0.9, 1.0}) {
      INFO("rate ", rate);
      const auto key = static_cast<std::uint64_t>(random.between(0, 1000));
      check_share_of_zeros(mask_of(device, random, {.rate = rate, .key = key, .dtype = dtype}), rate);
    }
  });
}

TEST_CASE("a mask follows the sample and not its row, dtype or device") {
  Values first;
  for_each_seed_and_dtype(kDeviceVariants, [&](Device& device, Random& random, DType dtype) {
    if (first.empty()) first = mask_of(device, random, {.first_sample = 100});
    const Values later = mask_of(device, random, {.first_sample = 103, .dtype = dtype});
    check_close("mask", samples_of(later, 0, kSamples - 3), samples_of(first, 3, kSamples), 0);
  });
  for_each_seed(kDeviceVariants, [&](Device& device, Random& random) {
    check_close("bf16 mask", mask_of(device, random, {.first_sample = 100, .dtype = DType::bf16}), first, 0);
  });
}

TEST_CASE("masks are unrelated between samples, keys and neighbouring values") {
  for_each_seed(1, [](Device& device, Random& random) {
    const Values mask = mask_of(device, random, {});
    for (std::int64_t a = 0; a < kSamples; ++a) {
      for (std::int64_t b = 0; b < a; ++b) check_unrelated(samples_of(mask, a, a + 1), samples_of(mask, b, b + 1));
    }
    for (const std::int64_t lag : Shape{1, 2, 16, kLength - 1, kLength + 1}) {
      check_unrelated(slice(mask, 0, kCount - lag), slice(mask, lag, kCount));
    }
    check_unrelated(mask, mask_of(device, random, {.key = 8}));
    check_unrelated(mask, mask_of(device, random, {.first_sample = std::int64_t{1} << 32U}));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
