#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/ops/collectives.h"
#include "runtime/ops/update.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

using math::OptimizerKind;
using math::OptimizerSettings;

constexpr std::array<OptimizerSettings, 7> kRules{{
    {.kind = OptimizerKind::sgd},
    {.kind = OptimizerKind::sgd, .momentum = 0.9},
    {.kind = OptimizerKind::sgd, .momentum = 0.8, .nesterov = true},
    {.kind = OptimizerKind::adam, .beta1 = 0.8, .beta2 = 0.99, .eps = 1e-3},
    {.kind = OptimizerKind::adamw, .eps = 1e-3},
    {.kind = OptimizerKind::rmsprop, .beta2 = 0.9, .eps = 1e-2},
    {.kind = OptimizerKind::rmsprop, .momentum = 0.5, .beta2 = 0.95, .eps = 1e-2},
}};

// One value's step, as PyTorch's documentation writes it.
void plain_step(const OptimizerSettings& s, const math::UpdateRates& rates, double gradient, double& weight,
                double& first, double& second) {
  if (s.kind == OptimizerKind::adamw) {
    weight -= rates.learning_rate * rates.weight_decay * weight;
  } else {
    gradient += rates.weight_decay * weight;
  }
  double change = 0;
  if (s.kind == OptimizerKind::sgd) {
    first = s.momentum * first + gradient;
    change = s.nesterov ? gradient + s.momentum * first : first;
  } else if (s.kind == OptimizerKind::rmsprop) {
    first = s.beta2 * first + (1 - s.beta2) * gradient * gradient;
    change = second = s.momentum * second + gradient / (std::sqrt(first) + s.eps);
  } else {
    first = s.beta1 * first + (1 - s.beta1) * gradient;
    second = s.beta2 * second + (1 - s.beta2) * gradient * gradient;
    const double mean = first / (1 - std::pow(s.beta1, rates.step));
    change = mean / (std::sqrt(second / (1 - std::pow(s.beta2, rates.step))) + s.eps);
  }
  weight -= rates.learning_rate * change;
}

ops::Update random_update(Random& random, const OptimizerSettings& settings, std::int64_t count) {
  const std::int64_t first_cut = random.between(0, count);
  const std::int64_t second_cut = random.between(first_cut, count);
  ops::Update op;
  op.settings = settings;
  op.segments = {{{0, first_cut}, 0.1}, {{first_cut, second_cut}, 0, 0.25}, {{second_cut, count}, 0.3, 2}};
  op.gradient_divisor = 6;
  op.clip_norm = random.pick<double>({0, 0, 0.25 * std::sqrt(count), 1e6});  // none, one that binds, one that does not
  return op;
}

// A few steps, of which one has no real targets.
void check_steps(Device& device, Random& random, DType dtype, const OptimizerSettings& settings) {
  const std::int64_t count = random.pick({1, 17, 600, 1025, 17001});
  const ops::Update op = random_update(random, settings, count);
  Rig rig(device, dtype);
  const TensorType type = rig.type({count});
  const TensorId control = rig.control({});
  const TensorId totals = rig.result(ops::LossTotals::type());
  const TensorId squared_norm = op.clip_norm > 0 ? rig.result({{1}, DType::f64}) : kNoTensor;
  std::vector<TensorId> sources(random.between(1, 6));
  for (TensorId& source : sources) source = rig.result(type);
  INFO(fmt::format("{} values, {} sources, clip {}", count, sources.size(), op.clip_norm));

  std::array state{random.values(count), Values(count), Values(count)};
  std::vector<TensorId> outputs(state.size(), kNoTensor);
  const int stored = 1 + math::moment_count(settings);
  for (int i = 0; i < stored; ++i) outputs[i] = rig.input(type, state.at(i));
  std::vector<TensorId> inputs{control, totals, squared_norm};
  for (const TensorId source : sources) inputs.push_back(source);
  rig.graph().add_node(make_op<ops::Update>(op), inputs, outputs);

  double step = 1;
  for (const double weight : {6.0, 0.0, 4.5, 12.0}) {
    Values gradient(count);
    for (const TensorId source : sources) {
      const Values part = random.values(count);
      rig.write(source, part);
      gradient = add_scaled(gradient, 1, part);
    }
    const double rate = 0.1 / step;
    OptimizerSettings now = settings;
    const bool cycles = step == 2 && settings.kind != OptimizerKind::rmsprop && stored > 1;
    if (cycles) now.momentum = now.beta1 = 0.6;
    rig.write_control(control, {.learning_rate = rate, .optimizer_step = step, .momentum = cycles ? 0.6 : -1});
    rig.write(totals, {1, weight, 0, 0});
    if (op.clip_norm > 0) rig.write(squared_norm, {dot(gradient, gradient)});
    rig.run();

    if (weight > 0) {
      gradient = scaled(gradient, op.gradient_divisor / weight);
      const double norm = std::sqrt(dot(gradient, gradient));
      if (op.clip_norm > 0) gradient = scaled(gradient, std::min(1.0, op.clip_norm / (norm + 1e-6)));
      for (const ops::UpdateSegment& segment : op.segments) {
        for (std::int64_t i = segment.values.begin; i < segment.values.end; ++i) {
          plain_step(now, {rate * segment.rate_scale, segment.weight_decay, step}, gradient[i], state[0][i],
                     state[1][i], state[2][i]);
        }
      }
      ++step;
    }
    for (int i = 0; i < stored; ++i) {
      check_close(fmt::format("output {}", i), rig.read(outputs[i]), state.at(i), tolerance_of(dtype));
    }
  }
}

// Two updates of equal state, of which one gives norms.
void check_norms(Device& device, Random& random, DType dtype, const OptimizerSettings& settings) {
  const std::int64_t count = random.pick({0, 17, 2049, 17001});
  const ops::Update op = random_update(random, settings, count);
  Rig rig(device, dtype);
  const TensorType type = rig.type({count});
  const TensorId control = rig.control({});
  const TensorId totals = rig.result(ops::LossTotals::type());
  std::vector inputs{control, totals, op.clip_norm > 0 ? rig.input({{1}, DType::f64}, {1e4}) : kNoTensor};
  Values gradient(count);
  for (std::int64_t sources = random.pick({1, 2, 6}); sources > 0; --sources) {
    const Values part = random.values(count);
    inputs.push_back(rig.input(type, part));
    gradient = add_scaled(gradient, 1, part);
  }
  const Values start = random.values(count);
  const auto state = [&] {
    return std::vector{rig.input(type, start), rig.input(type, Values(count)), rig.input(type, Values(count))};
  };
  const std::vector plain = state();
  std::vector measured = state();
  Values expected{3, 5};
  measured.push_back(rig.input(ops::UpdateNorms::type(), expected));
  const bool accumulates = random.coin();
  rig.graph().add_node(make_op<ops::Update>(op), inputs, plain);
  rig.graph().add_node(make_op<ops::Update>(op), inputs, measured).accumulates[ops::Update::kNorms] = accumulates;
  INFO(fmt::format("{} values, {} inputs, clip {}, accumulates {}", count, inputs.size(), op.clip_norm, accumulates));

  for (const auto& [weight, measures] : {std::pair{4.0, 1}, {6.0, 0}, {0.0, 0}, {0.0, 1}, {12.0, 1}}) {
    const Values before = rig.read(plain[0]);
    rig.write_control(control, {.learning_rate = 0.1, .measures = measures});
    rig.write(totals, {1, weight, 0, 0});
    rig.run();
    for (std::size_t i = 0; i < plain.size(); ++i) check_close("state", rig.read(measured[i]), rig.read(plain[i]), 0);
    if (measures == 1) {
      const Values change = add_scaled(rig.read(plain[0]), -1, before);
      const Values mean = scaled(gradient, weight == 0 ? 0 : op.gradient_divisor / weight);
      expected = add_scaled({dot(mean, mean), dot(change, change)}, accumulates ? 1 : 0, expected);
    }
    const Values norms = rig.read(measured.back());
    check_close("the gradient's norm", {norms[0]}, {expected[0]}, tolerance_of(dtype));
    check_close("the change's norm", {norms[1]}, {expected[1]}, tolerance_of(dtype));
  }
}

TEST_SUITE_BEGIN("update");

TEST_CASE("an update gives its norms when asked, and the same bits either way") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (const OptimizerSettings& rule : kRules) check_norms(device, random, dtype, rule);
  });
}

TEST_CASE("update rules match PyTorch's formulas, with decay segments, clipping and several gradients") {
  for_each_seed_and_dtype(3 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (std::size_t rule = 0; rule < kRules.size(); ++rule) {
      INFO("rule ", rule);
      check_steps(device, random, dtype, kRules.at(rule));
    }
  });
}

TEST_CASE("the squared norm is summed in fp64, even where fp32 would overflow") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (const std::int64_t count : {1, 31, 33, 25003}) {
      const Values x = scaled(random.values(count), random.pick<double>({1, 0x1p80}));
      Rig rig(device, dtype);
      const TensorId norm = rig.result({{1}, DType::f64});
      rig.graph().add_node(make_op<ops::SquaredNorm>(), {rig.input(rig.type({count}), x)}, {norm});
      rig.run();
      check_close("squared norm", rig.read(norm), {dot(x, x)}, tolerance_of(DType::f64));
    }
  });
}

TEST_CASE("a replica is weighed by its control, and the sum over one rank changes nothing") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Values x = random.values(17001);
    Rig rig(device, dtype);
    const TensorId weighted = rig.input(rig.type({std::ssize(x)}), x);
    const TensorId plain = rig.input(rig.type({std::ssize(x)}), x);
    rig.graph().add_node(make_op<ops::WeighReplica>(), {rig.control({.replica_weight = 0.25})}, {weighted});
    if (device.traits().is_host) rig.graph().add_node(make_op<ops::Barrier>(), {}, {});
    rig.graph().add_node(make_op<ops::AllReduce>(), {}, {plain});
    rig.run();
    check_close("weighted", rig.read(weighted), scaled(x, 0.25), 0);
    check_close("plain", rig.read(plain), x, 0);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
