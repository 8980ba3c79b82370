#include <doctest/doctest.h>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/loss_scale.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "tests/runtime/loss_problem.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using ops::LossKind;
using ops::LossTotals;
using ops::WeightedLossSum;

// Gives the totals of the sum, and then each loss's factor.
std::vector<TensorId> add_loss_sum(Rig& rig, TensorId control, TensorId denominators,
                                   const std::vector<TensorId>& totals, const std::vector<WeightedLossSum::Term>& terms,
                                   bool keeps_factors) {
  const TensorType factor{{1}, DType::f64};
  std::vector<TensorId> inputs{control, denominators};
  std::vector<TensorId> outputs{rig.result(LossTotals::type())};
  for (const TensorId loss : totals) {
    inputs.push_back(loss);
    outputs.push_back(keeps_factors ? rig.result(factor) : rig.graph().add_tensor(factor));
  }
  rig.graph().add_node(make_op<WeightedLossSum>(terms), inputs, outputs);
  return outputs;
}

TensorId add_denominators(Graph& graph, TensorId control, std::vector<TensorId> totals) {
  const TensorType type{{std::ssize(totals) + 1}, DType::f64};
  totals.insert(totals.begin(), control);
  return graph.apply(make_op<ops::LossDenominators>(), totals, type);
}

// Losses of one output.
struct Objective {
  std::vector<LossProblem> losses;
  Values weights;
};

struct Outcome {
  Values totals;
  Values gradient;  // of the totals' loss
};

Outcome run_objective(Device& device, DType dtype, const Objective& objective) {
  constexpr double kDivisor = 7;
  const ops::LossScale scale{.doublings = -9};
  const LossProblem& first = objective.losses[0];
  Rig rig(device, dtype);
  Graph& graph = rig.graph();
  const TensorId control = rig.control({.samples = first.samples});
  const TensorId loss_scale = rig.input(ops::LossScale::type(), {scale.doublings, 0});
  const TensorId parameter = rig.parameter(rig.type(first.shape), first.output);
  const TensorId output = rig.copy_to_arena(parameter);
  std::vector<TensorId> totals;
  std::vector<WeightedLossSum::Term> terms;
  for (const LossProblem& problem : objective.losses) {
    const TensorId x = ops::loss_input(graph, output, problem.settings.kind);
    const TensorId target = rig.input(ops::target_type(graph.type(x), problem.settings.kind), problem.target);
    const auto divisor = double(problem.target.size());
    totals.push_back(graph.add_tensor(LossTotals::type()));
    ops::loss(graph, {x, target, control, totals.back(), loss_scale, weights_of(rig, problem)},
              {problem.settings, ops::class_count(problem.shape), divisor}, true);
    terms.push_back({objective.weights[terms.size()], divisor / kDivisor});
  }
  const TensorId sum = add_loss_sum(rig, control, add_denominators(graph, control, totals), totals, terms, false)[0];
  differentiate(graph, sum, kUnitGradient, false);
  fuse(graph);
  rig.run();
  return {rig.read(sum), scaled(rig.read(rig.gradient(parameter)), kDivisor / scale.value())};
}

TEST_SUITE_BEGIN("loss sum");

TEST_CASE("several losses of one output give the weighted sum of their means, and its gradient") {
  for_each_seed(48, [](Device& device, Random& random) {
    const auto shape = random.pick<Shape>({{5, 4}, {5, 7, 3}, {4, 3, 5, 6}});
    const std::int64_t samples = random.pick({shape[0], shape[0], shape[0] - 1, 0});
    const Values output = rounded_to_bf16(random.spaced_values(element_count(shape)));
    Objective objective{{}, random.values(random.pick({2, 2, 3}), 0.1, 2)};
    const Values direction = random.values(std::ssize(output));
    Values expected(4);
    double change = 0;
    for (const double weight : objective.weights) {
      const auto kind =
          random.pick<LossKind>({LossKind::cross_entropy, LossKind::dice, LossKind::mse, LossKind::binary_dice});
      LossProblem& problem = objective.losses.emplace_back(random_problem(random, kind, shape));
      problem.samples = samples;
      problem.output = output;
      if (random.coin()) add_random_weights(problem, random);
      const LossTotals own = plain_totals(problem, output);
      if (own.weight == 0) continue;
      expected[0] += double(samples) * weight * own.loss / own.weight;
      expected[1] = double(samples);
      change += double(samples) * weight * plain_change(problem, direction) / own.weight;
    }

    const Outcome fp64 = run_objective(device, DType::f64, objective);
    check_close("fp64 totals", fp64.totals, expected, tolerance_of(DType::f64));
    check_slope("fp64 gradient", fp64.gradient, direction, change);
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      INFO(std::string(to_string(dtype)));
      const Outcome narrow = run_objective(device, dtype, objective);
      check_close("totals", narrow.totals, expected, tolerance_of(DType::f32));
      check_close("gradient", narrow.gradient, fp64.gradient, tolerance_of(dtype));
    }
  });
}

TEST_CASE("the denominators are each loss's weight, and then the real samples") {
  for_each_seed(2, [](Device& device, Random& random) {
    Rig rig(device, DType::f32);
    Values expected = random.values(ops::kMostLosses, 0, 9);
    std::vector<TensorId> totals;
    for (const double weight : expected) totals.push_back(rig.input(LossTotals::type(), {-1, weight, -1, -1}));
    const TensorId kept = rig.keep(add_denominators(rig.graph(), rig.control({.samples = 11}), totals));
    rig.run();
    expected.push_back(11);
    CHECK(rig.read(kept) == expected);
  });
}

TEST_CASE("a loss counts by the denominators of all ranks, and not at all if no rank has a target") {
  struct Case {
    Values denominators, totals, factors;
  };
  const std::vector<Case> cases{{{4, 16, 8}, {0.5 * 2 * 6 + 3 * 0.5 * 10, 3, 0, 0}, {0.5 * 2 * 4, 3 * 0.5 * 0.25}},
                                {{0, 16, 8}, {3 * 0.5 * 10, 3, 0, 0}, {0, 3 * 0.5 * 0.25}},
                                {{0, 0, 8}, {0, 0, 0, 0}, {0, 0}}};
  for_each_seed(2, [&](Device& device, Random&) {
    for (const Case& each : cases) {
      Rig rig(device, DType::f32);
      const std::vector<TensorId> totals{rig.input(LossTotals::type(), {6, 1, 1, 1}),
                                         rig.input(LossTotals::type(), {10, 2, 0, 2})};
      const std::vector<TensorId> outputs =
          add_loss_sum(rig, rig.control({.samples = 3}), rig.input({{3}, DType::f64}, each.denominators), totals,
                       {{0.5, 4}, {3, 0.25}}, true);
      rig.run();
      CHECK(rig.read(outputs[0]) == each.totals);
      CHECK(Values{rig.read(outputs[1])[0], rig.read(outputs[2])[0]} == each.factors);
    }
  });
}

TEST_CASE("a tensor of any float dtype is scaled by a number in device memory") {
  for_each_seed(2 * kDeviceVariants, [](Device& device, Random& random) {
    const std::int64_t count = random.pick({1, 37, 20'003});
    const Values x = rounded_to_bf16(random.values(count, -4, 4));
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16}) {
      Rig rig(device, dtype);
      const TensorType type = rig.type({count});
      const TensorId y = rig.keep(rig.graph().apply(
          make_op<ops::Scale>(), {rig.copy_to_arena(rig.input(type, x)), rig.input({{1}, DType::f64}, {-1.7})}, type));
      rig.run();
      check_close(to_string(dtype), rig.read(y), scaled(x, -1.7), tolerance_of(dtype));
    }
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
