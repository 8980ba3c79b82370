#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/base/error.h"
#include "runtime/math/distributions.h"
#include "runtime/ops/matmul.h"
#include "runtime/ops/sources.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using Distribution = ops::Random::Distribution;

OpCase matmul_case(Random& random, std::int64_t batch, std::int64_t m, std::int64_t n, std::int64_t k) {
  const bool transposed_a = random.coin();
  const bool transposed_b = random.coin();
  OpCase op{fmt::format("{} of {} x {} x {}, transposed {} and {}", batch, m, n, k, transposed_a, transposed_b),
            {},
            [=](Rig& rig, const std::vector<TensorId>& in) {
              return rig.graph().apply(make_op<ops::MatMul>(transposed_a, transposed_b), in);
            },
            [=](const std::vector<Values>& in) {
              Values y(batch * m * n);
              for (std::int64_t at = 0; at < std::ssize(y); ++at) {
                const double* a = in[0].data() + at / (m * n) * m * k;
                const double* b = in[1].data() + at / (m * n) * k * n;
                const std::int64_t i = at / n % m;
                const std::int64_t j = at % n;
                for (std::int64_t l = 0; l < k; ++l)
                  y[at] += a[transposed_a ? l * m + i : i * k + l] * b[transposed_b ? j * k + l : l * n + j];
              }
              return y;
            }};
  op.add_operand(random, transposed_a ? Shape{batch, k, m} : Shape{batch, m, k});
  op.add_operand(random, transposed_b ? Shape{batch, n, k} : Shape{batch, k, n});
  return op;
}

Values drawn(Device& device, const ops::Random& op, const TensorType& type, std::int64_t first_sample = 0) {
  Rig rig(device, type.dtype);
  const TensorId y = rig.result(type);
  rig.graph().add_node(make_op<ops::Random>(op), {rig.control({.first_sample = first_sample})}, {y});
  rig.run();
  return rig.read(y);
}

// Kolmogorov and Smirnov's distance, which for the true distribution is above 2 once in a thousand times.
double distance_from(Values values, const std::function<double(double)>& share_below) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double largest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    largest = std::max(largest, std::abs(share_below(values[i]) - static_cast<double>(i) / count));
  }
  return largest * std::sqrt(count);
}

TEST_SUITE_BEGIN("matmul and sources");

TEST_CASE("matmul and its gradients") {
  for_each_seed(36, [](Device& device, Random& random) {
    const auto side = [&] { return random.pick({1, 2, 7, 16, 33, 66}); };
    const Shape size{random.pick({1, 2, 7}), side(), side(), side()};
    const OpCase op = matmul_case(random, size[0], size[1], size[2], size[3]);
    check_op(device, op, random);
    if (size[0] == 2) check_op_in_16_bits(device, op, random);
  });
}

TEST_CASE("matmuls that all threads share") {
  for_each_seed(2, [](Device& device, Random& random) {
    for (const Shape& size : {Shape{1, 1100, 66, 20}, Shape{2, 5, 300, 260}, Shape{1, 700, 1, 300}}) {
      check_op(device, matmul_case(random, size[0], size[1], size[2], size[3]), random);
    }
  });
}

TEST_CASE("a constant has its bytes in any dtype") {
  for_each_seed(12, [](Device& device, Random& random) {
    Rig rig(device, static_cast<DType>(random.between(0, 5)));
    const TensorType type = rig.type({random.pick({1, 37, 70001})});
    auto bytes = std::make_shared<std::vector<std::byte>>(type.bytes());
    for (std::byte& byte : *bytes) byte = static_cast<std::byte>(random.between(1, 63));  // no NaN in any dtype
    const TensorId y = rig.result(type);
    rig.graph().add_node(make_op<ops::Constant>(bytes), {}, {y});
    const TensorId as_bytes = rig.graph().add_tensor({{std::ssize(*bytes)}, DType::u8}, rig.graph().tensor(y).place);
    rig.run();
    CHECK(std::ranges::equal(rig.read(as_bytes), *bytes, {}, {},
                             [](std::byte byte) { return std::to_integer<int>(byte); }));
  });
}

TEST_CASE("a draw depends on its key, sample and place alone") {
  for_each_seed_and_dtype(6, [](Device& device, Random& random, DType dtype) {
    const std::int64_t length = random.pick({1, 33, 5000});
    const std::int64_t first_sample = random.between(0, std::int64_t{1} << 40);
    for (const Distribution distribution : {Distribution::uniform, Distribution::normal, Distribution::bernoulli}) {
      const ops::Random op(distribution, random.between(0, 1000), 0.3);
      Values expected;
      for (std::int64_t i = 0; i < 4 * length; ++i) {
        const std::uint64_t key = math::random64(op.key, first_sample + i / length);
        const auto place = static_cast<std::uint32_t>(i % length);
        const double u = math::random32(key, place) * 0x1p-32;
        const double v = math::random32(math::mix64(key), place) * 0x1p-32;
        const double normal =
            std::sqrt(-2 * std::log(1 - std::floor(u * 0x1p24) * 0x1p-24)) * -std::cos(std::numbers::pi * v);
        expected.push_back(std::array{u, normal, u < op.probability ? 1.0 : 0.0}.at(static_cast<int>(distribution)));
      }
      const TensorType type{{4, length}, distribution == Distribution::bernoulli ? DType::u8 : dtype};
      check_close(op.describe()[0], drawn(device, op, type, first_sample), expected, 2e-6);
    }
  });
}

TEST_CASE("draws follow their distributions") {
  for_each_seed(2, [](Device& device, Random& random) {
    const TensorType type{{100, 300}};
    const std::uint64_t key = random.between(0, 1000);
    CHECK(distance_from(drawn(device, {Distribution::uniform, key, 0}, type), std::identity()) < 2);
    CHECK(distance_from(drawn(device, {Distribution::normal, key, 0}, type),
                        [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }) < 2);
    for (const double probability : {0.0, 0.1, 1.0}) {
      const Values bits = drawn(device, {Distribution::bernoulli, key, probability}, type.with(DType::u8));
      CHECK(std::abs(dot(bits, bits) - 30000 * probability) <= 4 * std::sqrt(30000 * probability * (1 - probability)));
    }
  });
}

TEST_CASE("the largest uniform draw is below 1 in fp32") {
  // Found by running the mixer backwards.
  constexpr std::uint64_t kKey = std::uint64_t{0x331da083U} << 32U;
  REQUIRE(math::random32(kKey, 0) == 0xffffffffU);
  CHECK(math::UniformDraw<float>()(kKey, 0) == std::nextafter(1.0F, 0.0F));
  CHECK(std::isfinite(math::NormalDraw<float>()(kKey, 0)));
  CHECK(math::BernoulliDraw(1)(kKey, 0) == 1);
}

TEST_CASE("matmul and the sources refuse operands that do not fit") {
  Graph graph;
  const auto multiply = [&](bool transposed_b, const TensorType& b) {
    return graph.shape(
        graph.apply(make_op<ops::MatMul>(false, transposed_b), {graph.add_tensor({{2, 3, 4}}), graph.add_tensor(b)}));
  };
  CHECK(multiply(true, {{2, 5, 4}}) == Shape{2, 3, 5});
  for (const TensorType& bad : {TensorType{{2, 5, 4}}, TensorType{{1, 4, 5}}, TensorType{{4, 5}}, TensorType{{2, 4, 0}},
                                TensorType{{2, 4, 5}, DType::i32}}) {
    CHECK_THROWS_AS(multiply(false, bad), InputError);
  }
  const auto infer = [&](const Op& op, const TensorType& y) {
    return op.infer({graph, {}, std::array{graph.add_tensor(y)}});
  };
  CHECK_THROWS_AS(infer(ops::Constant(std::make_shared<std::vector<std::byte>>(7)), {{2}}), InputError);
  CHECK_THROWS_AS(infer(ops::Random(Distribution::normal, 0, 0), {{2, 2}, DType::bf16}), InputError);
  CHECK_THROWS_AS(infer(ops::Random(Distribution::uniform, 0, 0), {{4}}), InputError);
  CHECK_THROWS_AS(infer(ops::Random(Distribution::bernoulli, 0, 0.5), {{2, 2}}), InputError);
  for (const double bad : {-0.1, 1.1, std::nan("")}) {
    CHECK_THROWS_AS(infer(ops::Random(Distribution::bernoulli, 0, bad), {{2, 2}, DType::u8}), InputError);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
