#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "tests/runtime/op_cases.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using math::ActivationKind;
using ops::PoolKind;

struct Row {
  const char* name;
  OpCase (*make)(Random&);
  int seeds;
};

constexpr std::array kTable{
    Row{"linear", linear_case, 72},
    Row{"convolution", convolution_case, 120},
    Row{"image convolution", image_convolution_case, 48},
    Row{"depthwise convolution", depthwise_convolution_case, 36},
    Row{"shortcut convolution", shortcut_convolution_case, 24},
    Row{"long convolution", long_convolution_case, 2},
    Row{"transposed convolution", transposed_convolution_case, 60},
    Row{"max pool", max_pool_case, 36},
    Row{"average pool", average_pool_case, 24},
    Row{"large pool", large_pool_case, 12},
    Row{"global pool", global_pool_case, 24},
    Row{"batch norm", batch_norm_case, 60},
    Row{"fused batch norm", fused_batch_norm_case, 18},
    Row{"activation", activation_case, 72},
    Row{"sum", sum_case, 24},
    Row{"multiply", multiply_case, 24},
    Row{"relayout", relayout_case, 48},
    Row{"reshape", reshape_case, 12},
};

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Values repeated(const Values& pattern, int times) {
  Values values;
  for (int i = 0; i < times; ++i) values.insert(values.end(), pattern.begin(), pattern.end());
  return values;
}

// Checks build(x) and its gradient for a dy of ones, with `x` in each of enough channels to fill vectors.
void check_exactly(const Values& x, const std::function<TensorId(Graph&, TensorId)>& build, const Values& y,
                   const Values& dx) {
  constexpr int kChannels = 19;
  for_each_seed_and_dtype(kDeviceVariants, [&](Device& device, Random&, DType dtype) {
    Rig rig(device, dtype);
    const TensorId input =
        rig.parameter(rig.type({1, kChannels, std::ssize(x)}, Layout::channels_last), repeated(x, kChannels));
    const TensorId output = build(rig.graph(), input);
    const TensorId kept = rig.keep(output);
    differentiate(rig.graph(), output, rig.input(rig.graph().type(output), Values(y.size() * kChannels, 1)), false);
    fuse(rig.graph());
    rig.run();
    check_close("output", rig.read(kept), repeated(y, kChannels), 0);
    if (!dx.empty()) check_close("gradient", rig.read(rig.gradient(input)), repeated(dx, kChannels), 0);
  });
}

TensorId pool_pairs(Graph& graph, TensorId x, PoolKind kind, std::int64_t padding = 0) {
  return ops::pool(graph, x, kind, {{2}, {2}, {padding}, {1}});
}

TensorId max_of_pairs(Graph& graph, TensorId x) { return pool_pairs(graph, x, PoolKind::max); }

TensorId max_of_rectified_pairs(Graph& graph, TensorId x) {
  return max_of_pairs(graph, ops::activation(graph, x, ActivationKind::relu));
}

TEST_SUITE_BEGIN("ops");

TEST_CASE("ops match plain loops, and their gradients match finite differences") {
  for (const Row& row : kTable) {
    SUBCASE(row.name) {
      for_each_seed(row.seeds, [&](Device& device, Random& random) { check_op(device, row.make(random), random); });
    }
  }
}

TEST_CASE("in bf16, ops lose only the rounding of what they store") {
  for (const Row& row : kTable) {
    SUBCASE(row.name) {
      for_each_seed(row.seeds / 2,
                    [&](Device& device, Random& random) { check_op_in_16_bits(device, row.make(random), random); });
    }
  }
}

TEST_CASE("the first of equal maxima takes the gradient") {
  check_exactly({2, 2, 0, 0, -1, -1}, max_of_pairs, {2, 0, -1}, {1, 0, 1, 0, 1, 0});
  check_exactly({2, 2, 0, 0, -1, -1}, max_of_rectified_pairs, {2, 0, 0}, {1, 0, 0, 0, 0, 0});
}

TEST_CASE("a window that threads share has the winner of a single pass") {
  const auto global_max = [](Graph& graph, TensorId x) { return ops::global_pool(graph, x, PoolKind::max); };
  const auto with = [](double rest, double value, std::initializer_list<std::size_t> places) {
    Values values(100, rest);
    for (const std::size_t place : places) values[place] = value;
    return values;
  };
  check_exactly(with(-1, 2, {30, 33, 62, 99}), global_max, {2}, with(0, 1, {30}));
  check_exactly(with(1, kNaN, {5, 31, 66}), global_max, {kNaN}, with(0, 1, {66}));
  check_exactly(
      with(-1, 0, {40}),
      [&](Graph& graph, TensorId x) { return global_max(graph, ops::activation(graph, x, ActivationKind::relu)); }, {0},
      Values(100));
}

TEST_CASE("padding never wins a max pool, and counts as zero in an average") {
  check_exactly({-4, -3, -2, -6}, [](Graph& graph, TensorId x) { return pool_pairs(graph, x, PoolKind::max, 1); },
                {-4, -2, -6}, {1, 0, 1, 1});
  check_exactly({-4, -3, -2, -6}, [](Graph& graph, TensorId x) { return pool_pairs(graph, x, PoolKind::average, 1); },
                {-2, -2.5, -3}, {0.5, 0.5, 0.5, 0.5});
}

TEST_CASE("NaN passes through pools and activations, so that divergence shows in the loss") {
  const Values x{kNaN, 1, 1, kNaN, 3, 3};
  check_exactly(x, max_of_pairs, {kNaN, kNaN, 3}, {1, 0, 0, 1, 1, 0});
  check_exactly(x, max_of_rectified_pairs, {kNaN, kNaN, 3}, {});
  check_exactly(x, [](Graph& graph, TensorId id) { return pool_pairs(graph, id, PoolKind::average); }, {kNaN, kNaN, 3},
                {});
  for (const auto kind : {ActivationKind::relu, ActivationKind::gelu, ActivationKind::silu, ActivationKind::tanh,
                          ActivationKind::sigmoid}) {
    check_exactly({kNaN}, [=](Graph& graph, TensorId id) { return ops::activation(graph, id, kind); }, {kNaN}, {});
  }
}

TEST_CASE("NaN passes through a ReLU that is fused into a convolution") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    Rig rig(device, dtype);
    const TensorId x = rig.input(rig.type({1, 16, 4, 4}, Layout::channels_last), Values(256, kNaN));
    const TensorId weight = rig.input(rig.type({16, 16, 3, 3}, Layout::channels_last), Values(2304, 1));
    const TensorId y = ops::convolution(rig.graph(), x, weight, kNoTensor, {{3, 3}, {1, 1}, {1, 1}, {1, 1}}, 1);
    const TensorId output = ops::activation(rig.graph(), y, ActivationKind::relu);
    const TensorId kept = rig.keep(output);
    fuse(rig.graph());
    rig.run();
    check_close("output", rig.read(kept), Values(256, kNaN), 0);
  });
}

TEST_CASE("activations and their slopes reach their limits at large arguments") {
  for (const auto kind : {ActivationKind::relu, ActivationKind::gelu, ActivationKind::silu, ActivationKind::tanh,
                          ActivationKind::sigmoid}) {
    const bool saturates = kind == ActivationKind::tanh || kind == ActivationKind::sigmoid;
    for_each_seed_and_dtype(kDeviceVariants, [&](Device& device, Random&, DType dtype) {
      for (const double x : {-1e20, -1e4, -800.0, -90.0, -50.0, 50.0, 90.0, 800.0, 1e4, 1e20}) {
        INFO("activation ", static_cast<int>(kind), " at ", x);
        constexpr std::int64_t kCount = 35;
        Rig rig(device, dtype);
        const TensorId input = rig.parameter(rig.type({kCount}), Values(kCount, x));
        const TensorId output = ops::activation(rig.graph(), input, kind);
        const TensorId kept = rig.keep(output);
        differentiate(rig.graph(), output, rig.input(rig.type({kCount}), Values(kCount, 1)), false);
        rig.run();
        check_close("output", rig.read(kept), Values(kCount, plain_activation(kind, x)), tolerance_of(dtype));
        check_close("slope", rig.read(rig.gradient(input)), Values(kCount, x > 0 && !saturates ? 1 : 0),
                    tolerance_of(dtype));
      }
    });
  }
}

TEST_CASE("shapes that do not fit are bad input") {
  Graph graph;
  const TensorId image = graph.add_tensor({{2, 6, 5, 5}});
  const TensorId vector = graph.add_tensor({{2, 6}});
  const ops::Window window{{3, 3}, {1, 1}, {0, 0}, {1, 1}};
  CHECK(ops::convolution_weight_type(graph.type(image), 4, window, 2).shape == Shape{4, 3, 3, 3});
  CHECK_THROWS_AS(ops::convolution_weight_type(graph.type(image), 4, window, 3), InputError);
  CHECK_THROWS_AS(ops::convolution_weight_type(graph.type(image), 4, window, 4), InputError);
  CHECK_THROWS_AS(ops::convolution_weight_type(graph.type(vector), 4, window, 1), InputError);
  CHECK_THROWS_AS(ops::convolution_weight_type(graph.type(image), 4, {{3, 3}, {1, 1}, {0, 0}, {1, 3}}, 1), InputError);
  CHECK_THROWS_AS(ops::pool(graph, image, PoolKind::max, {{3, 3}, {1, 1}, {0, 2}, {1, 1}}), InputError);
  CHECK_THROWS_AS(ops::global_pool(graph, vector, PoolKind::average), InputError);
  CHECK_THROWS_AS(ops::add(graph, image, vector), InputError);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
