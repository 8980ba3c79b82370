#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/ops/class_counts.h"
#include "runtime/ops/loss.h"
#include "runtime/ops/loss_scale.h"
#include "runtime/passes/verify.h"
#include "tests/runtime/loss_problem.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

using ops::LossKind;
using ops::LossTotals;

TEST_SUITE_BEGIN("loss");

TEST_CASE("losses match plain formulas, and their gradients finite differences, on full and short shares") {
  for (const LossKind kind :
       {LossKind::cross_entropy, LossKind::binary_cross_entropy, LossKind::mse, LossKind::mae, LossKind::huber}) {
    for_each_seed(kind == LossKind::cross_entropy ? 60 : 24,
                  [&](Device& device, Random& random) { check_loss(device, random_problem(random, kind), random); });
  }
}

TEST_CASE("weights for samples or for targets multiply the loss and its denominator, but not the accuracy") {
  for (const LossKind kind :
       {LossKind::cross_entropy, LossKind::binary_cross_entropy, LossKind::mse, LossKind::mae, LossKind::huber}) {
    for_each_seed(kind == LossKind::cross_entropy ? 36 : 18, [&](Device& device, Random& random) {
      LossProblem problem = random_problem(random, kind);
      add_random_weights(problem, random);
      check_loss(device, problem, random);
    });
  }
}

TEST_CASE("a weight of zero hides a target whose loss overflows") {
  for_each_seed(kDeviceVariants, [](Device& device, Random&) {
    for (const Values& weights : {Values{2, 0}, Values{2, 2, 0, 0}}) {
      LossProblem problem{{}, {2, 2}, 2, {1, 1, 1, 1}, {0, 3, 0x1p127, 0x1p127}, weights};
      problem.settings.kind = LossKind::mse;
      check_close("gradient", run_loss(device, DType::f32, problem, true), {4, -8, 0, 0}, tolerance_of(DType::f32));
    }
  });
}

TEST_CASE("a loss refuses weights that are neither one for each sample nor one for each target") {
  const auto build = [](LossKind kind, const TensorType& weights) {
    Graph graph;
    ops::LossSettings settings;
    settings.kind = kind;
    std::size_t offset = 0;
    const auto given = [&](const TensorType& type) {
      return graph.add_tensor(type, {Region::exchange, offset += kAlignment});
    };
    const TensorId x = given({{2, 1, 3}});
    ops::loss(graph, {x, x, given(ops::StepControl::type()), given(ops::LossTotals::type()), kNoTensor, given(weights)},
              {settings, 1, 1}, false);
    verify(graph);
  };
  CHECK_NOTHROW(build(LossKind::mse, {{2, 3}}));
  CHECK_THROWS(build(LossKind::mse, {{3}}));
  CHECK_THROWS(build(LossKind::mse, {{2}, DType::f64}));
  CHECK_THROWS(build(LossKind::binary_dice, {{2, 3}}));
}

TEST_CASE("Dice matches its plain formula, and its gradient finite differences, with and without weights") {
  for (const LossKind kind : {LossKind::dice, LossKind::binary_dice}) {
    for_each_seed(36, [&](Device& device, Random& random) {
      LossProblem problem = random_problem(random, kind);
      if (random.coin()) add_random_weights(problem, random);
      check_loss(device, problem, random);
    });
  }
}

TEST_CASE("threads share Dice's sums over large volumes, and the bits repeat") {
  const std::vector<std::pair<LossKind, Shape>> volumes{{LossKind::dice, {3, 3, 20, 21, 23}},
                                                        {LossKind::dice, {1, 2, 41, 41, 41}},
                                                        {LossKind::binary_dice, {3, 1, 20, 21, 23}}};
  for_each_seed(4, [&](Device& device, Random& random) {
    for (const auto& [kind, shape] : volumes) {
      LossProblem problem = random_problem(random, kind, shape);
      problem.samples = std::min<std::int64_t>(shape[0], 2);
      check_loss(device, problem, random);
      check_close("second run", run_loss(device, DType::f32, problem, true),
                  run_loss(device, DType::f32, problem, true), 0);
    }
  });
}

TEST_CASE("Dice gives known values, and leaves out a sample that has no target") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    constexpr double kNone = math::kNoLabel;
    // Class 0 is predicted twice and is there once, class 1 the other way round, and class 2 is neither.
    const Values logits{900, 0, 0, 900, 0, 0, 0, 900, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    const Values labels{0, 1, 1, kNone, kNone, kNone};
    ops::LossSettings settings;
    settings.kind = LossKind::dice;
    for (const auto& [smoothing, expected] :
         {std::pair{1.0, (0.25 + 0.25 + 0) / 3}, {0.0, (1.0 / 3 + 1.0 / 3 + 1) / 3}}) {
      settings.dice_smoothing = smoothing;
      Rig rig(device, dtype);
      const ops::LossOperands operands{rig.input(rig.type({2, 3, 3}), logits), rig.input({{2, 3}, DType::i32}, labels),
                                       rig.control({.samples = 2}), rig.result(LossTotals::type())};
      const TensorId gradient = rig.keep(ops::loss(rig.graph(), operands, {settings, 3, 1}, true));
      rig.run();
      check_close("totals", rig.read(operands.totals), {expected, 1, 2, 3}, tolerance_of(dtype));
      check_close("gradient", rig.read(gradient), Values(logits.size()), tolerance_of(dtype));
    }
  });
}

TEST_CASE("cross-entropy takes 16-bit logits, up to a language model's vocabulary") {
  for_each_seed(4 * kDeviceVariants, [](Device& device, Random& random) {
    LossProblem problem = random_problem(random, LossKind::cross_entropy);
    if (random.coin()) {
      const std::int64_t classes = random.pick({4099, 9000, 50'304});
      problem = {{.label_smoothing = problem.settings.label_smoothing, .class_weights = {}, .ignored_class = {}},
                 {3, classes},
                 3,
                 random.values(3 * classes, -4, 4),
                 {0, double(classes - 1), 4000},
                 {}};
    }
    if (random.coin()) add_random_weights(problem, random);
    problem.output = rounded_to_bf16(problem.output);
    const DType dtype = random.coin() ? DType::bf16 : DType::f16;
    INFO(fmt::format("{} in {}", to_string(problem.shape), to_string(dtype)));
    check_close("gradient", run_loss(device, dtype, problem, true), run_loss(device, DType::f64, problem, true),
                tolerance_of(DType::bf16));
  });
}

TEST_CASE("padded classes count for nothing, and the loss scale multiplies only the gradient") {
  for_each_seed_and_dtype(4 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const auto kind = random.pick<LossKind>({LossKind::cross_entropy, LossKind::cross_entropy, LossKind::dice});
    const std::int64_t classes = random.pick({3, 10, kind == LossKind::dice ? 70 : 8197});
    const auto pitch = round_up<std::int64_t>(classes, 64);
    LossProblem problem{{}, {2, classes}, 2, random.values(2 * classes), {0, double(classes - 1)}, {}};
    problem.settings.label_smoothing = random.pick<double>({0, 0.1});
    problem.settings.kind = kind;
    if (random.coin()) problem.weights = {0.5, 3};
    const Values gradient = run_loss(device, dtype, problem, true);
    Values logits(2 * pitch, 9);
    Values expected(2 * pitch);
    const ops::LossScale scale{.doublings = -9};
    for (std::int64_t i = 0; i < 2 * classes; ++i) {
      logits[i / classes * pitch + i % classes] = problem.output[i];
      expected[i / classes * pitch + i % classes] = gradient[i] * 8 / 2;
    }
    Rig rig(device, dtype);
    const ops::LossOperands operands{rig.copy_to_arena(rig.input(rig.type({2, pitch}), logits)),
                                     rig.input({{2}, DType::i32}, problem.target),
                                     rig.control({.samples = 2}),
                                     rig.result(LossTotals::type()),
                                     rig.input(ops::LossScale::type(), {scale.doublings, 0}),
                                     weights_of(rig, problem)};
    const TensorId kept = rig.keep(ops::loss(
        rig.graph(), operands, {problem.settings, classes, static_cast<double>(problem.target.size())}, true));
    rig.run();
    check_close("loss", {rig.read(operands.totals)[0]}, {plain_totals(problem, problem.output).loss},
                tolerance_of(dtype));
    check_close("gradient", rig.read(kept), expected, tolerance_of(dtype));
  });
}

TEST_CASE("the loss scale halves on an overflow, doubles after a clean stretch, and gives up at its floor") {
  struct Step {
    Values scale;
    double loss, squared_norm;
    Values next_scale;
    double weight_for_update, next_loss;
  };
  const std::vector<Step> steps{
      {{0, 5}, 2, 1, {0, 6}, 3 * 4096, 2},        {{0, 5}, 2, INFINITY, {-1, 0}, 0, 2},
      {{-2, 999}, 2, 1, {-1, 1000}, 3 * 1024, 2}, {{12, 999}, 2, 1, {12, 1000}, 3 * 0x1p24, 2},
      {{-24, 0}, 2, NAN, {-24, 0}, 0, NAN},       {{0, 5}, NAN, NAN, {0, 5}, 0, NAN}};
  for_each_seed(2, [&](Device& device, Random&) {
    for (const Step& step : steps) {
      Rig rig(device, DType::f64);
      const TensorId for_update = rig.result(LossTotals::type());
      const TensorId totals = rig.input(LossTotals::type(), {step.loss, 3, 0, 3});
      const TensorId scale = rig.input(ops::LossScale::type(), step.scale);
      rig.graph().add_node(make_op<ops::AdaptLossScale>(), {rig.input(rig.type({1}), {step.squared_norm})},
                           {for_update, totals, scale});
      rig.run();
      CHECK(rig.read(scale) == step.next_scale);
      check_close("weight and loss", {rig.read(for_update)[1], rig.read(totals)[0]},
                  {step.weight_for_update, step.next_loss}, 0);
    }
  });
}

TEST_CASE("logits beyond the range of exp give finite losses") {
  for (const LossKind kind :
       {LossKind::cross_entropy, LossKind::binary_cross_entropy, LossKind::dice, LossKind::binary_dice}) {
    for_each_seed(2 * kDeviceVariants, [&](Device& device, Random& random) {
      LossProblem problem = random_problem(random, kind);
      problem.output = scaled(problem.output, 256);
      for (const DType dtype : {DType::f32, DType::f64}) {
        const Values gradient = run_loss(device, dtype, problem, true);
        CHECK(std::isfinite(dot(gradient, gradient)));
      }
    });
  }
}

TEST_CASE("of equal logits, only the first counts as the prediction") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    run_loss(device, dtype, {{}, {3, 40}, 3, Values(120, 1), {0, 1, 39}, {}}, false);
  });
}

TEST_CASE("classes are counted over the real, labelled pixels of a validation's batches") {
  for_each_seed_and_dtype(12, [](Device& device, Random& random, DType dtype) {
    const std::int64_t classes = random.pick({2, 5, 3000});
    constexpr std::int64_t kPixels = 6;
    const Values output = random.spaced_values(3 * classes * kPixels);
    Values labels(3 * kPixels);
    for (double& label : labels) label = double(random.between(math::kNoLabel, 1));
    Rig rig(device, dtype);
    const TensorId control = rig.control({.samples = 3});
    const TensorId counts = rig.result({{ops::CountClasses::kRows, classes}, DType::f64});
    rig.graph().add_node(make_op<ops::CountClasses>(),
                         {rig.input(rig.type({3, classes, 2, 3}, Layout::channels_last), output),
                          rig.input({{3, 2, 3}, DType::i32}, labels), control},
                         {counts});
    rig.run();
    rig.write_control(control, {.samples = 1, .period_step = 1});
    rig.run();

    Values expected(3 * classes);
    for (std::int64_t i = 0; i < 3 * kPixels; ++i) {
      if (labels[i] == math::kNoLabel) continue;
      const auto logit = [&](std::int64_t c) { return output[(i / kPixels * classes + c) * kPixels + i % kPixels]; };
      std::int64_t predicted = 0;
      for (std::int64_t c = 0; c < classes; ++c) predicted = logit(c) > logit(predicted) ? c : predicted;
      const double times = i < kPixels ? 2 : 1;
      expected[predicted] += double(predicted) == labels[i] ? times : 0;
      expected[classes + predicted] += times;
      expected[2 * classes + std::int64_t(labels[i])] += times;
    }
    CHECK(rig.read(counts) == expected);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
