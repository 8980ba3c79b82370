#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>

#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/differentiate.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

constexpr std::array kFloats{DType::f32, DType::f64, DType::bf16};

Values stored_as(DType dtype, const Values& values) { return dtype == DType::bf16 ? rounded_to_bf16(values) : values; }

void check_cast(Device& device, Random& random, DType from, DType to) {
  const std::int64_t count = random.pick({1, 7, 64, 40003});
  const bool accumulate = random.coin();
  INFO(fmt::format("{} values from {} to {}, accumulate {}", count, to_string(from), to_string(to), accumulate));
  const Values x = stored_as(from, random.values(count));
  const Values dy = stored_as(to, random.values(count));
  const Values earlier = stored_as(from, random.values(count));
  Rig rig(device, from);
  const TensorId input = rig.parameter(rig.type({count}), x);
  rig.write(rig.gradient(input), earlier);
  const TensorId output = ops::cast(rig.graph(), input, to);
  const TensorId kept = rig.keep(output);
  differentiate(rig.graph(), output, rig.input({{count}, to}, dy), accumulate);
  rig.run();
  check_close("output", rig.read(kept), stored_as(to, x), 0);
  check_close("gradient", rig.read(rig.gradient(input)), accumulate ? add_scaled(dy, 1, earlier) : dy,
              tolerance_of(from));
}

TEST_SUITE_BEGIN("conversion");

TEST_CASE("a cast converts values one way and gradients the other") {
  for_each_seed(kDeviceVariants, [](Device& device, Random& random) {
    for (const DType from : kFloats) {
      for (const DType to : kFloats) {
        if (from != to) check_cast(device, random, from, to);
      }
    }
  });
}

TEST_CASE("bf16 rounds to the nearest with ties to even, and keeps NaN and infinity") {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Values x{1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-23, -2 + 0x1p-9, 0x1p-126, kLargest, -kInfinity, kNaN};
  const Values expected{1, 1 + 0x1p-6, 1 + 0x1p-7, -2, 0x1p-126, kInfinity, -kInfinity, kNaN};
  for_each_seed(kDeviceVariants, [&](Device& device, Random&) {
    Rig rig(device, DType::f32);
    const TensorId y = rig.result({{std::ssize(x)}, DType::bf16});
    rig.graph().add_node(make_op<ops::Cast>(), {rig.input(rig.type({std::ssize(x)}), x)}, {y});
    rig.run();
    check_close("output", rig.read(y), expected, 0);
  });
}

TEST_CASE("fp16 holds each of its values, and rounds what lies between them to the even one") {
  constexpr int kFiniteValues = 0x7c00;
  const auto value_of = [](int bits) {
    return bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
  };
  Values x{NAN, INFINITY, -1e9, 65519, 65520};
  Values expected{NAN, INFINITY, -HUGE_VAL, 65504, INFINITY};
  for (int bits = 0; bits + 1 < kFiniteValues; ++bits) {
    const double low = value_of(bits);
    const double high = value_of(bits + 1);
    x.insert(x.end(), {-low, (low + high) / 2, (3 * low + high) / 4, (low + 3 * high) / 4});
    expected.insert(expected.end(), {-low, bits % 2 == 0 ? low : high, low, high});
  }
  for_each_seed(3, [&](Device& device, Random&) {
    Rig rig(device, DType::f32);
    const TensorId narrow = ops::cast(rig.graph(), rig.input(rig.type({std::ssize(x)}), x), DType::f16);
    const TensorId kept = rig.keep(ops::cast(rig.graph(), narrow, DType::f32));
    rig.run();
    check_close("output", rig.read(kept), expected, 0);
  });
}

TEST_CASE("a cast adds rows of zeros, or drops rows") {
  for_each_seed(2, [](Device& device, Random&) {
    Rig rig(device, DType::f32);
    const TensorId longer = rig.result({{3, 2}, DType::bf16});
    const TensorId shorter = rig.result(rig.type({1, 2}));
    rig.graph().add_node(make_op<ops::Cast>(), {rig.input(rig.type({2, 2}), {1, 2, 3, 4})}, {longer});
    rig.graph().add_node(make_op<ops::Cast>(), {longer}, {shorter});
    rig.run();
    CHECK(rig.read(longer) == Values{1, 2, 3, 4, 0, 0});
    CHECK(rig.read(shorter) == Values{1, 2});
  });
}

TEST_CASE("bytes are normalised by the mean and gain of their run") {
  for_each_seed_and_dtype(4 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Shape shape{random.pick({1, 5, 24}), random.pick({1, 3}), random.pick({1, 2, 7, 784})};
    INFO(to_string(shape));
    const ops::Normalize op(random.values(shape[1], 0, 255), random.values(shape[1]));
    Values bytes(element_count(shape));
    Values expected(bytes.size());
    for (std::int64_t i = 0; i < std::ssize(bytes); ++i) {
      const std::int64_t run = i / shape[2] % shape[1];
      bytes[i] = static_cast<double>(random.between(0, 255));
      expected[i] = (bytes[i] - op.mean[run]) * op.gain[run];
      if (dtype == DType::f32) expected[i] = static_cast<float>(expected[i]);
    }
    Rig rig(device, dtype);
    const TensorId y = rig.result(rig.type(shape));
    rig.graph().add_node(make_op<ops::Normalize>(op), {rig.input({shape, DType::u8}, bytes)}, {y});
    rig.run();
    check_close("output", rig.read(y), expected, 0);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
