#include "tests/runtime/loss_problem.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tutti::test {
namespace {

using ops::LossKind;
using ops::LossSettings;
using ops::LossTotals;

struct Softmax {
  Values log_probabilities;
  std::int64_t predicted;
};

Softmax plain_softmax(const Shape& shape, const Values& x, std::int64_t position) {
  const bool image = shape.size() > 3;
  const std::int64_t classes = image ? shape[1] : shape.back();
  const std::int64_t pixels = image ? element_count(axes_from(shape, 2)) : 1;
  Values logits(classes);
  for (std::int64_t c = 0; c < classes; ++c)
    logits[c] = x[(position / pixels * classes + c) * pixels + position % pixels];
  const std::int64_t predicted = std::max_element(logits.begin(), logits.end()) - logits.begin();
  const double top = logits[predicted];
  double odds = 0;
  for (const double logit : logits) odds += std::exp(logit - top);
  for (double& logit : logits) logit = logit - top - std::log(odds);
  return {logits, predicted};
}

LossTotals plain_cross_entropy(const LossProblem& problem, const Values& x, std::int64_t position) {
  const auto label = static_cast<std::int64_t>(problem.target[position]);
  if (label == math::kNoLabel) return {};
  const Softmax softmax = plain_softmax(problem.shape, x, position);
  const std::int64_t classes = std::ssize(softmax.log_probabilities);
  const Values weights = problem.settings.class_weights.empty() ? Values(classes, 1) : problem.settings.class_weights;
  const double smoothing = problem.settings.label_smoothing;
  double loss = 0;
  for (std::int64_t c = 0; c < classes; ++c) {
    const double wanted = smoothing / double(classes) + (c == label ? 1 - smoothing : 0);
    loss -= weights[c] * wanted * softmax.log_probabilities[c];
  }
  return {loss, weights[label], softmax.predicted == label ? 1.0 : 0.0, 1};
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

LossTotals plain_dice(const LossProblem& problem, const Values& x, std::int64_t sample) {
  const bool is_binary = problem.settings.kind == LossKind::binary_dice;
  const std::int64_t classes = is_binary ? 1 : ops::class_count(problem.shape);
  std::vector<Values> p(classes);
  std::vector<Values> t(classes);
  LossTotals totals{.weight = 1};
  for (std::int64_t i = sample * problem.targets_per_sample(); i < (sample + 1) * problem.targets_per_sample(); ++i) {
    const double target = problem.target[i];
    if (std::isnan(target) || target == math::kNoLabel) continue;
    totals.targets += 1;
    if (is_binary) {
      p[0].push_back(1 / (1 + std::exp(-x[i])));
      t[0].push_back(target);
      totals.correct += (x[i] > 0) == (target > 0.5) ? 1 : 0;
      continue;
    }
    const Softmax softmax = plain_softmax(problem.shape, x, i);
    for (std::int64_t c = 0; c < classes; ++c) {
      p[c].push_back(std::exp(softmax.log_probabilities[c]));
      t[c].push_back(double(c) == target ? 1 : 0);
    }
    totals.correct += double(softmax.predicted) == target ? 1 : 0;
  }
  if (totals.targets == 0) return {};
  const Values ones(p[0].size(), 1);
  const double smoothing = problem.settings.dice_smoothing;
  const std::int64_t first = problem.settings.dice_skips_background && classes > 1 ? 1 : 0;
  for (std::int64_t c = first; c < classes; ++c) {
    const double score = (2 * dot(p[c], t[c]) + smoothing) / (dot(p[c], ones) + dot(t[c], ones) + smoothing);
    totals.loss += (1 - score) / double(classes - first);
  }
  return totals;
}

// One for each real target, or under Dice for each real sample.
std::vector<LossTotals> plain_terms(const LossProblem& problem, const Values& x) {
  const LossKind kind = problem.settings.kind;
  const std::int64_t per_sample = ops::is_dice(kind) ? 1 : problem.targets_per_sample();
  const bool weighs_samples = std::ssize(problem.weights) == problem.shape[0];
  std::vector<LossTotals> terms;
  for (std::int64_t i = 0; i < problem.samples * per_sample; ++i) {
    const double weight = problem.weights.empty() ? 1 : problem.weights[weighs_samples ? i / per_sample : i];
    if (std::isnan(weight)) continue;
    if (ops::is_dice(kind)) {
      terms.push_back(plain_dice(problem, x, i));
    } else if (kind == LossKind::cross_entropy) {
      terms.push_back(plain_cross_entropy(problem, x, i));
    } else {
      terms.push_back(plain_pointwise(problem.settings, x[i], problem.target[i]));
    }
    terms.back().loss *= weight;
    terms.back().weight *= weight;
  }
  return terms;
}

}  // namespace

LossProblem random_problem(Random& random, LossKind kind) {
  const std::int64_t rows = random.pick({1, 5, 24});
  const std::int64_t width = ops::is_dice(kind) ? random.pick({1, 2, 3, 19}) : random.pick({1, 3, 10, 32, 77, 300});
  return random_problem(random, kind, random.pick<Shape>({{rows, width}, {rows, 17, width}, {rows, width, 3, 5}}));
}

LossProblem random_problem(Random& random, LossKind kind, const Shape& shape) {
  const std::int64_t rows = shape[0];
  const std::int64_t classes = ops::class_count(shape);
  LossProblem problem;
  problem.shape = shape;
  problem.samples = random.pick({rows, rows, rows - 1, rows / 2, 0});
  problem.output = random.spaced_values(element_count(shape));
  problem.target = random.values(ops::target_type({shape}, kind).count(), 0, 1);
  problem.settings.kind = kind;
  problem.settings.positive_weight = random.pick<double>({1, 2.5});
  problem.settings.huber_delta = random.pick<double>({1, 0.3});
  if (ops::takes_labels(kind)) {
    for (double& label : problem.target) label = double(random.between(0, classes - 1));
  }
  if (kind == LossKind::cross_entropy) {
    problem.settings.label_smoothing = random.pick<double>({0, 0.1});
    if (random.coin()) problem.settings.class_weights = random.values(classes, 0, 2);
  }
  if (ops::is_dice(kind)) {
    problem.settings.dice_smoothing = random.pick<double>({1e-5, 1});
    problem.settings.dice_skips_background = random.coin();
  }
  const bool some_missing = random.between(0, 2) == 0;
  for (double& target : problem.target) {
    if (some_missing && random.coin()) target = ops::takes_labels(kind) ? double{math::kNoLabel} : NAN;
  }
  return problem;
}

void add_random_weights(LossProblem& problem, Random& random) {
  const bool weighs_samples = ops::is_dice(problem.settings.kind) || random.coin();
  problem.weights = random.values(weighs_samples ? problem.shape[0] : std::ssize(problem.target), 0, 2);
  for (double& weight : problem.weights) weight = random.pick<double>({weight, weight, weight, weight, 0, NAN});
}

TensorId weights_of(Rig& rig, const LossProblem& problem) {
  return problem.weights.empty() ? kNoTensor
                                 : rig.input(rig.master_type({std::ssize(problem.weights)}), problem.weights);
}

LossTotals plain_totals(const LossProblem& problem, const Values& x) {
  LossTotals totals;
  for (const LossTotals& term : plain_terms(problem, x)) totals += term;
  return totals;
}

// Term by term, since the difference of two long sums would be mostly rounding.
double plain_change(const LossProblem& problem, const Values& direction) {
  const auto above = plain_terms(problem, add_scaled(problem.output, kDifferenceStep, direction));
  const auto below = plain_terms(problem, add_scaled(problem.output, -kDifferenceStep, direction));
  double change = 0;
  for (std::size_t i = 0; i < above.size(); ++i) change += above[i].loss - below[i].loss;
  return change;
}

Values run_loss(Device& device, DType dtype, const LossProblem& problem, bool with_gradient) {
  Rig rig(device, dtype);
  const LossKind kind = problem.settings.kind;
  const TensorType type = rig.type(problem.shape);
  const TensorId output = ops::loss_input(rig.graph(), rig.copy_to_arena(rig.input(type, problem.output)), kind);
  const TensorId target = rig.input(ops::target_type(rig.graph().type(output), kind), problem.target);
  const TensorId totals = rig.result(LossTotals::type());
  const TensorId control = rig.control({.samples = problem.samples});
  const double divisor = double(problem.target.size()) + 1;
  const TensorId gradient =
      ops::loss(rig.graph(), {output, target, control, totals, kNoTensor, weights_of(rig, problem)},
                {problem.settings, ops::class_count(type.shape), divisor}, with_gradient);
  const TensorId kept = with_gradient ? rig.keep(gradient) : kNoTensor;
  rig.run();

  const LossTotals expected = plain_totals(problem, problem.output);
  const Values actual = rig.read(totals);
  check_close("loss", {actual[0]}, {expected.loss}, tolerance_of(master_dtype(dtype)));
  check_close("weight", {actual[1]}, {expected.weight}, tolerance_of(DType::f64));
  check_close("correct and targets", {actual[2], actual[3]}, {expected.correct, expected.targets}, 0);
  return with_gradient ? scaled(rig.read(kept), divisor) : Values{};
}

void check_loss(Device& device, const LossProblem& problem, Random& random) {
  INFO(fmt::format("loss {} on {}, {} real samples, {} weights", static_cast<int>(problem.settings.kind),
                   to_string(problem.shape), problem.samples, problem.weights.size()));
  run_loss(device, random.coin() ? DType::f32 : DType::f64, problem, false);
  const Values gradient = run_loss(device, DType::f64, problem, true);
  // Dice's gradient shrinks as a sample grows, and would slip under the tolerance.
  const double gain = ops::is_dice(problem.settings.kind) ? double(problem.targets_per_sample()) : 1;
  check_close("fp32 gradient", scaled(run_loss(device, DType::f32, problem, true), gain), scaled(gradient, gain),
              tolerance_of(DType::f32));

  const Values direction = random.values(std::ssize(gradient));
  check_slope("fp64 gradient", gradient, direction, plain_change(problem, direction));
}

}  // namespace tutti::test
