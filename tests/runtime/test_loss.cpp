#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/ops/class_counts.h"
#include "runtime/ops/loss.h"
#include "runtime/ops/loss_scale.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

using ops::LossKind;
using ops::LossSettings;
using ops::LossTotals;

struct Problem {
  LossSettings settings;
  Shape shape;
  std::int64_t samples = 0;
  Values output, target;

  [[nodiscard]] std::int64_t real_targets() const { return std::ssize(target) / shape[0] * samples; }
};

// One for each real target.
using Scores = std::vector<LossTotals>;

Scores plain_cross_entropy(const Problem& problem, const Values& x) {
  const bool image = problem.shape.size() > 3;
  const std::int64_t classes = image ? problem.shape[1] : problem.shape.back();
  const std::int64_t pixels = image ? element_count(axes_from(problem.shape, 2)) : 1;
  const Values weights = problem.settings.class_weights.empty() ? Values(classes, 1) : problem.settings.class_weights;
  const double smoothing = problem.settings.label_smoothing;
  Scores scores;
  for (std::int64_t i = 0; i < problem.real_targets(); ++i) {
    if (problem.target[i] == math::kNoLabel) continue;
    Values logits(classes);
    for (std::int64_t c = 0; c < classes; ++c) logits[c] = x[(i / pixels * classes + c) * pixels + i % pixels];
    const auto top = std::max_element(logits.begin(), logits.end());
    double odds = 0;
    for (const double logit : logits) odds += std::exp(logit - *top);
    const auto label = static_cast<std::int64_t>(problem.target[i]);
    double loss = 0;
    for (std::int64_t c = 0; c < classes; ++c) {
      const double wanted = smoothing / double(classes) + (c == label ? 1 - smoothing : 0);
      loss -= weights[c] * wanted * (logits[c] - *top - std::log(odds));
    }
    scores.push_back({loss, weights[label], top - logits.begin() == label ? 1.0 : 0.0, 1});
  }
  return scores;
}

LossTotals plain_pointwise(const LossSettings& settings, double x, double t) {
  if (std::isnan(t)) return {};
  if (settings.kind == LossKind::binary_cross_entropy) {
    const auto softplus = [](double z) { return z > 40 ? z : std::log1p(std::exp(z)); };
    const double loss = settings.positive_weight * t * softplus(-x) + (1 - t) * softplus(x);
    return {loss, 1, (x > 0) == (t > 0.5) ? 1.0 : 0.0, 1};
  }
  const double error = std::abs(x - t);
  if (settings.kind == LossKind::mse) return {error * error, 1, 0, 1};
  if (settings.kind == LossKind::mae) return {error, 1, 0, 1};
  const double delta = settings.huber_delta;
  return {error <= delta ? error * error / 2 : delta * (error - delta / 2), 1, 0, 1};
}

Scores plain_scores(const Problem& problem, const Values& x) {
  if (problem.settings.kind == LossKind::cross_entropy) return plain_cross_entropy(problem, x);
  Scores scores(problem.real_targets());
  for (std::size_t i = 0; i < scores.size(); ++i)
    scores[i] = plain_pointwise(problem.settings, x[i], problem.target[i]);
  return scores;
}

Problem random_problem(Random& random, LossKind kind) {
  Problem problem;
  const std::int64_t rows = random.pick({1, 5, 24});
  const std::int64_t width = random.pick({1, 3, 10, 32, 77, 300});
  problem.shape = random.pick<Shape>({{rows, width}, {rows, 17, width}, {rows, width, 3, 5}});
  problem.samples = random.pick({rows, rows, rows - 1, rows / 2, 0});
  problem.output = random.spaced_values(element_count(problem.shape));
  problem.target = random.values(ops::target_type({problem.shape}, kind).count(), 0, 1);
  problem.settings.kind = kind;
  problem.settings.positive_weight = random.pick<double>({1, 2.5});
  problem.settings.huber_delta = random.pick<double>({1, 0.3});
  if (kind == LossKind::cross_entropy) {
    for (double& label : problem.target) label = double(random.between(0, width - 1));
    problem.settings.label_smoothing = random.pick<double>({0, 0.1});
    if (random.coin()) problem.settings.class_weights = random.values(width, 0, 2);
  }
  const bool some_missing = random.between(0, 2) == 0;
  for (double& target : problem.target) {
    if (some_missing && random.coin()) target = kind == LossKind::cross_entropy ? double{math::kNoLabel} : NAN;
  }
  return problem;
}

// Checks the totals, and gives the gradient of the summed loss if it is asked for.
Values run_loss(Device& device, DType dtype, const Problem& problem, bool with_gradient) {
  Rig rig(device, dtype);
  const LossKind kind = problem.settings.kind;
  const TensorType type = rig.type(problem.shape);
  const TensorId output = ops::loss_input(rig.graph(), rig.copy_to_arena(rig.input(type, problem.output)), kind);
  const TensorId target = rig.input(ops::target_type(type, kind), problem.target);
  const TensorId totals = rig.result(LossTotals::type());
  const TensorId control = rig.control({.samples = problem.samples});
  const TensorId gradient = ops::loss(
      rig.graph(), {output, target, control, totals},
      {problem.settings, ops::class_count(type.shape), static_cast<double>(problem.target.size())}, with_gradient);
  const TensorId kept = with_gradient ? rig.keep(gradient) : kNoTensor;
  rig.run();

  LossTotals expected;
  for (const LossTotals& score : plain_scores(problem, problem.output)) expected += score;
  const Values actual = rig.read(totals);
  check_close("loss", {actual[0]}, {expected.loss}, tolerance_of(master_dtype(dtype)));
  check_close("weight", {actual[1]}, {expected.weight}, tolerance_of(DType::f64));
  check_close("correct and targets", {actual[2], actual[3]}, {expected.correct, expected.targets}, 0);
  return with_gradient ? scaled(rig.read(kept), double(problem.target.size())) : Values{};
}

void check_loss(Device& device, const Problem& problem, Random& random) {
  INFO(fmt::format("loss {} on {}, {} real samples", static_cast<int>(problem.settings.kind), to_string(problem.shape),
                   problem.samples));
  run_loss(device, random.coin() ? DType::f32 : DType::f64, problem, false);
  const Values gradient = run_loss(device, DType::f64, problem, true);
  check_close("fp32 gradient", run_loss(device, DType::f32, problem, true), gradient, tolerance_of(DType::f32));

  const Values direction = random.values(std::ssize(gradient));
  const Scores above = plain_scores(problem, add_scaled(problem.output, kDifferenceStep, direction));
  const Scores below = plain_scores(problem, add_scaled(problem.output, -kDifferenceStep, direction));
  double change = 0;
  for (std::size_t i = 0; i < above.size(); ++i) change += above[i].loss - below[i].loss;
  check_slope("fp64 gradient", gradient, direction, change);
}

TEST_SUITE_BEGIN("loss");

TEST_CASE("losses match plain formulas, and their gradients finite differences, on full and short shares") {
  for (const LossKind kind :
       {LossKind::cross_entropy, LossKind::binary_cross_entropy, LossKind::mse, LossKind::mae, LossKind::huber}) {
    for_each_seed(kind == LossKind::cross_entropy ? 60 : 24,
                  [&](Device& device, Random& random) { check_loss(device, random_problem(random, kind), random); });
  }
}

TEST_CASE("cross-entropy takes 16-bit logits, up to a language model's vocabulary") {
  for_each_seed(4 * kDeviceVariants, [](Device& device, Random& random) {
    Problem problem = random_problem(random, LossKind::cross_entropy);
    if (random.coin()) {
      const std::int64_t classes = random.pick({4099, 9000, 50'304});
      problem = {{.label_smoothing = problem.settings.label_smoothing, .class_weights = {}, .ignored_class = {}},
                 {3, classes},
                 3,
                 random.values(3 * classes, -4, 4),
                 {0, double(classes - 1), 4000}};
    }
    problem.output = rounded_to_bf16(problem.output);
    const DType dtype = random.coin() ? DType::bf16 : DType::f16;
    INFO(fmt::format("{} in {}", to_string(problem.shape), to_string(dtype)));
    check_close("gradient", run_loss(device, dtype, problem, true), run_loss(device, DType::f64, problem, true),
                tolerance_of(DType::bf16));
  });
}

TEST_CASE("padded classes count for nothing, and the loss scale multiplies only the gradient") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const std::int64_t classes = random.pick({3, 10, 8197});
    const auto pitch = round_up<std::int64_t>(classes, 64);
    Problem problem{{}, {2, classes}, 2, random.values(2 * classes), {0, double(classes - 1)}};
    problem.settings.label_smoothing = random.pick<double>({0, 0.1});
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
                                     rig.input({{2}, DType::i32}, problem.target), rig.control({.samples = 2}),
                                     rig.result(LossTotals::type()),
                                     rig.input(ops::LossScale::type(), {scale.doublings, 0})};
    const TensorId kept = rig.keep(ops::loss(
        rig.graph(), operands, {problem.settings, classes, static_cast<double>(problem.target.size())}, true));
    rig.run();
    const Scores scores = plain_scores(problem, problem.output);
    check_close("loss", {rig.read(operands.totals)[0]}, {scores[0].loss + scores[1].loss}, tolerance_of(dtype));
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
  for (const LossKind kind : {LossKind::cross_entropy, LossKind::binary_cross_entropy}) {
    for_each_seed(2 * kDeviceVariants, [&](Device& device, Random& random) {
      Problem problem = random_problem(random, kind);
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
    run_loss(device, dtype, {{}, {3, 40}, 3, Values(120, 1), {0, 1, 39}}, false);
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
    rig.write_control(control, {.samples = 1, .window_step = 1});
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
