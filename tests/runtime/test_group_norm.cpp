#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/group_norm.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

Values plain_group_norm(const std::vector<Values>& in, const Shape& shape, const ops::GroupNorm& op,
                        bool relu = false) {
  const std::int64_t pixels = element_count(axes_from(shape, 2));
  const std::int64_t count = pixels * shape[1] / op.groups;
  const Values& x = in[0];
  Values y;
  for (std::int64_t first = 0; first < std::ssize(x); first += count) {
    double mean = 0;
    double variance = 0;
    for (std::int64_t i = first; i < first + count; ++i) mean += x[i] / double(count);
    for (std::int64_t i = first; i < first + count; ++i) variance += std::pow(x[i] - mean, 2) / double(count);
    for (std::int64_t i = first; i < first + count; ++i) {
      const std::int64_t c = i / pixels % shape[1];
      const double value = (x[i] - mean) / std::sqrt(variance + op.eps) * in[1][c] + in[2][c];
      y.push_back(relu ? std::max(value, 0.0) : value);
    }
  }
  return y;
}

OpCase group_norm(Random& random, const Shape& shape, const Values& x, const ops::GroupNorm& op, bool relu = false) {
  const std::int64_t channels = shape[1];
  return {fmt::format("group norm {} in {} groups, relu {}", to_string(shape), op.groups, relu),
          {{shape, x, shape.size() > 2 && random.coin() ? Layout::channels_last : Layout::row_major},
           {{channels}, random.values(channels, 0.5, 1), Layout::row_major, true},
           {{channels}, random.values(channels, -0.1, 0.1), Layout::row_major, true}},
          [=](Rig& rig, const std::vector<TensorId>& ids) {
            const TensorId y = ops::group_norm(rig.graph(), ids[0], ids[1], ids[2], op);
            return relu ? ops::activation(rig.graph(), y, math::ActivationKind::relu) : y;
          },
          [=](const std::vector<Values>& inputs) { return plain_group_norm(inputs, shape, op, relu); },
          relu ? "activation" : ""};
}

// From vectors to samples that threads and blocks share.
OpCase group_norm_case(Random& random) {
  const ops::GroupNorm op(random.pick({1, 2, 3, 8}), 1e-2);
  const Shape shape = concatenate({random.pick({1, 3, 9}), op.groups * random.pick({1, 3, 4, 17})},
                                  random.pick<Shape>({{}, {7}, {5, 3}, {3, 2, 5}, {19, 7}}));
  const Shape chosen = random.between(0, 7) == 0 ? Shape{2, 24, 33, 31} : shape;
  return group_norm(random, chosen, random.values(element_count(chosen), -1, 3), op);
}

// Values of alternating sign keep the result away from the ReLU's kink.
OpCase rectified_group_norm_case(Random& random) {
  const ops::GroupNorm op(random.pick({1, 4}), 1e-5);
  const Shape shape{random.pick({2, 5}), op.groups * random.pick({2, 5}), 9, random.pick({2, 32})};
  Values x = random.values(element_count(shape), 0.75, 1);
  for (std::size_t i = 0; i < x.size(); i += 2) x[i] = -x[i];
  return group_norm(random, shape, x, op, true);
}

TEST_SUITE_BEGIN("group norm");

TEST_CASE("group norm matches plain loops, and its gradients match finite differences") {
  for (const auto& [make, seeds] : {std::pair{&group_norm_case, 48}, std::pair{&rectified_group_norm_case, 12}}) {
    const auto make_case = make;
    for_each_seed(seeds, [&](Device& device, Random& random) { check_op(device, make_case(random), random); });
    for_each_seed(seeds / 2,
                  [&](Device& device, Random& random) { check_op_in_16_bits(device, make_case(random), random); });
  }
}

TEST_CASE("a group with a mean of 1000 and deviation 1 keeps its variance in fp32") {
  for_each_seed(kDeviceVariants, [](Device& device, Random& random) {
    const Shape shape{1, 6, 5000};
    const std::vector inputs{random.values(element_count(shape), 998.25, 1001.75), Values(6, 1), Values(6, 0)};
    const ops::GroupNorm op(2, 1e-5);
    Rig rig(device, DType::f32);
    const TensorId y =
        rig.keep(ops::group_norm(rig.graph(), rig.input(rig.type(shape), inputs[0]),
                                 rig.input(rig.type({6}), inputs[1]), rig.input(rig.type({6}), inputs[2]), op));
    rig.run();
    constexpr double kSpacingAt1000 = 0x1p-14;  // fp32 cannot hold the mean any closer
    check_close("output", rig.read(y), plain_group_norm(inputs, shape, op), kSpacingAt1000);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
