#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/ops/batch_norm.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

constexpr double kEps = 1e-3;
constexpr double kMomentum = 0.25;

struct Moments {
  Values mean, variance;
};

// A batch norm on x [rows, channels], with random weights and running statistics.
class Norm {
 public:
  Norm(Device& device, DType dtype, Random& random, std::int64_t channels, Values x, bool training)
      : rig_(device, dtype),
        channels_(channels),
        x_(std::move(x)),
        weight_(random.values(channels)),
        bias_(random.values(channels)),
        initial_{random.values(channels), random.values(channels, 0.5, 2)},
        state_{vector(weight_), vector(bias_), vector(initial_.mean), vector(initial_.variance)},
        control_(rig_.control({})) {
    ops::BatchNorm op;
    op.eps = kEps;
    op.momentum = kMomentum;
    op.training = training;
    const TensorId input = rig_.copy_to_arena(rig_.input(rig_.type({std::ssize(x_) / channels, channels}), x_));
    y_ = rig_.keep(ops::batch_norm(rig_.graph(), input, state_, control_, op));
  }

  Values run(std::int64_t samples) {
    rig_.write_control(control_, {.samples = samples});
    rig_.run();
    return rig_.read(y_);
  }

  [[nodiscard]] const Moments& initial() const { return initial_; }

  [[nodiscard]] Moments measured(std::int64_t samples) const {
    Moments moments{Values(channels_), Values(channels_)};
    for (std::int64_t i = 0; i < samples * channels_; ++i) moments.mean[i % channels_] += x_[i];
    moments.mean = scaled(moments.mean, 1 / double(samples));
    for (std::int64_t i = 0; i < samples * channels_; ++i) {
      moments.variance[i % channels_] += std::pow(x_[i] - moments.mean[i % channels_], 2) / double(samples);
    }
    return moments;
  }

  [[nodiscard]] Values normalised(const Moments& by, std::int64_t samples) const {
    Values y(x_.size());
    for (std::int64_t i = 0; i < samples * channels_; ++i) {
      const std::int64_t c = i % channels_;
      y[i] = (x_[i] - by.mean[c]) / std::sqrt(by.variance[c] + kEps) * weight_[c] + bias_[c];
    }
    return y;
  }

  void check_running(const Moments& expected, double tolerance) const {
    check_close("running mean", rig_.read(state_.running_mean), expected.mean, tolerance);
    check_close("running variance", rig_.read(state_.running_var), expected.variance, tolerance);
  }

 private:
  TensorId vector(const Values& values) { return rig_.input(rig_.type({channels_}), values); }

  Rig rig_;
  std::int64_t channels_;
  Values x_, weight_, bias_;
  Moments initial_;
  ops::BatchNormState state_;
  TensorId control_;
  TensorId y_ = kNoTensor;
};

// As in PyTorch, the running variance takes the unbiased estimate.
Moments blend(const Moments& running, const Moments& batch, std::int64_t samples) {
  const double unbias = double(samples) / double(samples - 1);
  return {add_scaled(scaled(running.mean, 1 - kMomentum), kMomentum, batch.mean),
          add_scaled(scaled(running.variance, 1 - kMomentum), kMomentum * unbias, batch.variance)};
}

TEST_SUITE_BEGIN("batch norm");

TEST_CASE("running statistics follow the real samples, and ignore a share of fewer than two values") {
  for_each_seed_and_dtype(2 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const std::int64_t rows = random.pick({5, 17, 1500});
    const std::int64_t channels = random.pick({1, 3, 17, 32});
    Norm norm(device, dtype, random, channels, random.values(rows * channels, -1, 3), true);
    Moments running = norm.initial();
    for (const std::int64_t samples : Shape{rows, 0, rows / 2, 1, rows}) {
      INFO(samples, " of ", rows, " samples");
      const Moments batch = norm.measured(samples);
      check_close("output", norm.run(samples), norm.normalised(batch, samples), tolerance_of(dtype));
      if (samples > 1) running = blend(running, batch, samples);
      norm.check_running(running, tolerance_of(dtype));
    }
  });
}

TEST_CASE("evaluation uses the running statistics and leaves them alone") {
  for_each_seed_and_dtype(2 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const std::int64_t rows = random.pick({1, 5, 700});
    const std::int64_t channels = random.pick({1, 3, 17, 257});
    Norm norm(device, dtype, random, channels, random.values(rows * channels), false);
    for (const std::int64_t samples : Shape{rows, rows / 2, 0}) {
      check_close("output", norm.run(samples), norm.normalised(norm.initial(), samples), tolerance_of(dtype));
      norm.check_running(norm.initial(), 0);
    }
  });
}

TEST_CASE("on its running statistics, as in a frozen layer, it passes a gradient on") {
  for_each_seed(2 * kDeviceVariants, [](Device& device, Random& random) {
    const std::int64_t rows = random.pick({1, 5, 90});
    const std::int64_t channels = random.pick({1, 3, 32});
    const auto constants = [&](double least) { return rounded_to_bf16(random.values(channels, least, 2)); };
    const Values weight = constants(-2);
    const Values bias = constants(-2);
    const Moments running{constants(-2), constants(0.5)};
    OpCase op;
    op.add_operand(random, {rows, channels});
    op.build = [&](Rig& rig, const std::vector<TensorId>& ids) {
      const auto fixed = [&](const Values& values) { return rig.input(rig.master_type({channels}), values); };
      ops::BatchNorm norm;
      norm.eps = kEps;
      norm.training = false;
      return ops::batch_norm(rig.graph(), ids[0],
                             {fixed(weight), fixed(bias), fixed(running.mean), fixed(running.variance)},
                             rig.control({.samples = rows}), norm);
    };
    op.reference = [&](const std::vector<Values>& inputs) {
      Values y = inputs[0];
      for (std::int64_t i = 0; i < std::ssize(y); ++i) {
        const std::int64_t c = i % channels;
        y[i] = (y[i] - running.mean[c]) / std::sqrt(running.variance[c] + kEps) * weight[c] + bias[c];
      }
      return y;
    };
    check_op(device, op, random);
    check_op_in_16_bits(device, op, random);
  });
}

TEST_CASE("a mean of 1000 with deviation 1 keeps its variance in fp32") {
  for_each_seed(kDeviceVariants, [](Device& device, Random& random) {
    constexpr std::int64_t kRows = 20000;
    constexpr std::int64_t kChannels = 3;
    const double half_width = std::numbers::sqrt3;
    const Values x = random.values(kRows * kChannels, 1000 - half_width, 1000 + half_width);
    Norm norm(device, DType::f32, random, kChannels, x, true);
    const Moments batch = norm.measured(kRows);
    constexpr double kSpacingAt1000 = 0x1p-14;  // fp32 cannot hold the mean any closer
    check_close("output", norm.run(kRows), norm.normalised(batch, kRows), kSpacingAt1000);
    norm.check_running(blend(norm.initial(), batch, kRows), tolerance_of(DType::f32));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
