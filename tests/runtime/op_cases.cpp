#include "tests/runtime/op_cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"

namespace tutti::test {
namespace {

using math::ActivationKind;
using Ids = std::vector<TensorId>;
using Inputs = std::vector<Values>;

// From one value to enough for three threads.
Shape random_image_shape(Random& random) {
  return {random.pick({1, 3, 7}), random.pick({1, 3, 17, 32, 37}), random.pick({1, 5, 16}), random.pick({1, 3, 17})};
}

Layout random_layout(Random& random) { return random.coin() ? Layout::row_major : Layout::channels_last; }

Values plain_batch_norm(const Inputs& in, const Shape& shape, std::int64_t samples, double eps) {
  const std::int64_t pixels = element_count(axes_from(shape, 2));
  const std::int64_t count = samples * pixels;
  Values y(in[0].size());
  for (std::int64_t c = 0; c < shape[1]; ++c) {
    const auto at = [&](std::int64_t i) { return (i / pixels * shape[1] + c) * pixels + i % pixels; };
    double mean = 0;
    double variance = 0;
    for (std::int64_t i = 0; i < count; ++i) mean += in[0][at(i)] / static_cast<double>(count);
    for (std::int64_t i = 0; i < count; ++i) variance += std::pow(in[0][at(i)] - mean, 2) / static_cast<double>(count);
    const double deviation = std::sqrt(variance + eps);
    for (std::int64_t i = 0; i < count; ++i) y[at(i)] = (in[0][at(i)] - mean) / deviation * in[1][c] + in[2][c];
  }
  return y;
}

}  // namespace

double plain_activation(ActivationKind kind, double x) {
  switch (kind) {
    case ActivationKind::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case ActivationKind::tanh_gelu:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case ActivationKind::silu:
      return x / (1 + std::exp(-x));
    case ActivationKind::tanh:
      return std::tanh(x);
    case ActivationKind::sigmoid:
      return 1 / (1 + std::exp(-x));
    case ActivationKind::relu:
      break;
  }
  return std::max(x, 0.0);
}

OpCase linear_case(Random& random) {
  const std::int64_t in = random.pick({1, 3, 17, 64, 131});
  const std::int64_t out = random.pick({1, 5, 16, 33, 260});
  Shape x{random.pick({1, 3, 17, 40})};
  if (random.coin()) x.push_back(random.pick({1, 2, 3}));
  x.push_back(in);
  const bool bias = random.coin();
  OpCase op;
  op.description = fmt::format("linear {} to {}, bias {}", to_string(x), out, bias);
  op.add_operand(random, x, x.size() > 2 ? random_layout(random) : Layout::row_major);
  op.add_operand(random, {out, in});
  if (bias) op.add_operand(random, {out});
  op.build = [=](Rig& rig, const Ids& ids) {
    return ops::linear(rig.graph(), ids[0], ids[1], bias ? ids[2] : kNoTensor);
  };
  op.reference = [=](const Inputs& inputs) {
    Values y;
    for (std::int64_t row = 0; row < std::ssize(inputs[0]) / in; ++row) {
      for (std::int64_t o = 0; o < out; ++o) {
        double sum = bias ? inputs[2][o] : 0;
        for (std::int64_t i = 0; i < in; ++i) sum += inputs[0][row * in + i] * inputs[1][o * in + i];
        y.push_back(sum);
      }
    }
    return y;
  };
  return op;
}

OpCase activation_case(Random& random) {
  const auto kind =
      random.pick<ActivationKind>({ActivationKind::relu, ActivationKind::gelu, ActivationKind::silu,
                                   ActivationKind::tanh, ActivationKind::sigmoid, ActivationKind::tanh_gelu});
  const Shape shape = random_image_shape(random);
  return {fmt::format("activation {} on {}", static_cast<int>(kind), to_string(shape)),
          {{shape, random.spaced_values(element_count(shape)), random_layout(random)}},
          [=](Rig& rig, const Ids& ids) { return ops::activation(rig.graph(), ids[0], kind); },
          [=](const Inputs& inputs) {
            Values y = inputs[0];
            for (double& value : y) value = plain_activation(kind, value);
            return y;
          }};
}

OpCase sum_case(Random& random) {
  const Shape shape = random_image_shape(random);
  const std::int64_t terms = random.pick({1, 2, 2, 3, 4, 5, 9});
  OpCase op;
  op.description = fmt::format("sum of {} times {}", terms, to_string(shape));
  for (std::int64_t i = 0; i < terms; ++i) {
    op.add_operand(random, shape, terms == 2 ? random_layout(random) : Layout::row_major);
  }
  op.build = [=](Rig& rig, const Ids& ids) {
    if (terms == 2) return ops::add(rig.graph(), ids[0], ids[1]);
    return rig.graph().apply(make_op<ops::Sum>(), ids, rig.type(shape));
  };
  op.reference = [](const Inputs& inputs) {
    Values y(inputs[0].size());
    for (const Values& term : inputs) y = add_scaled(y, 1, term);
    return y;
  };
  return op;
}

// With one operand, it is both factors.
OpCase multiply_case(Random& random) {
  const Shape shape = random_image_shape(random);
  const std::int64_t operands = random.pick({1, 2, 2});
  OpCase op;
  op.description = fmt::format("product of {} tensors {}", operands, to_string(shape));
  for (std::int64_t i = 0; i < operands; ++i) op.add_operand(random, shape, random_layout(random));
  op.build = [](Rig& rig, const Ids& ids) { return ops::multiply(rig.graph(), ids.front(), ids.back()); };
  op.reference = [](const Inputs& inputs) {
    Values y = inputs.front();
    for (std::size_t i = 0; i < y.size(); ++i) y[i] *= inputs.back()[i];
    return y;
  };
  return op;
}

OpCase relayout_case(Random& random) {
  // The fixed shape has more tiles than a small GPU's grid has blocks.
  const Shape shape = random.coin() ? random_image_shape(random) : Shape{9, 33, 5, 13};
  const Layout from = random_layout(random);
  const Layout to = from == Layout::row_major ? Layout::channels_last : Layout::row_major;
  return {fmt::format("relayout {} to {}", to_string(shape), static_cast<int>(to)),
          {{shape, random.values(element_count(shape)), from}},
          [=](Rig& rig, const Ids& ids) { return ops::to_layout(rig.graph(), ids[0], to); },
          [](const Inputs& inputs) { return inputs[0]; }};
}

OpCase reshape_case(Random& random) {
  const Shape shape = random_image_shape(random);
  const Shape flat{shape[0], element_count(axes_from(shape, 1))};
  return {"flatten " + to_string(shape),
          {{shape, random.values(element_count(shape)), random_layout(random)}},
          [=](Rig& rig, const Ids& ids) { return ops::reshape(rig.graph(), ids[0], flat); },
          [](const Inputs& inputs) { return inputs[0]; }};
}

// Enough rows for a GPU to share each channel among blocks, with and without whole vectors of channels.
OpCase fused_batch_norm_case(Random& random) {
  const Shape shape{random.pick({2, 5}), random.pick({8, 19, 72}), 9, random.pick({2, 31})};
  const std::int64_t samples = shape[0] - random.between(0, 1);
  const std::int64_t channels = shape[1];
  const std::int64_t real = samples * element_count(axes_from(shape, 1));
  const bool residual = random.coin();
  OpCase op;
  op.description = fmt::format("batch norm {} with {} real samples, residual {}", to_string(shape), samples, residual);
  // Finite differences must not step over the ReLU's kink. So the norm's result is from 0.3 to 1.4 in size, and a
  // residual is either too small to change its sign or large enough to decide it.
  Values x = random.values(element_count(shape), 0.75, 1);
  for (std::size_t i = 0; i < x.size(); i += 2) x[i] = -x[i];
  Values shortcut = random.values(element_count(shape));
  for (double& value : shortcut) value *= std::abs(value) > 0.5 ? 4 : 0.25;
  op.operands = {{shape, x, Layout::channels_last},
                 {{channels}, random.values(channels, 0.5, 1), Layout::row_major, true},
                 {{channels}, random.values(channels, -0.1, 0.1), Layout::row_major, true}};
  op.fused_away = "activation";
  if (residual) op.operands.push_back({shape, shortcut, Layout::channels_last});
  op.build = [=](Rig& rig, const Ids& ids) {
    const auto running = [&] { return rig.input(rig.master_type({channels}), Values(channels, 1)); };
    const TensorId y = ops::batch_norm(rig.graph(), ids[0], {ids[1], ids[2], running(), running()},
                                       rig.control({.samples = samples}), {});
    return ops::activation(rig.graph(), residual ? ops::add(rig.graph(), y, ids[3]) : y, ActivationKind::relu);
  };
  op.reference = [=](const Inputs& inputs) {
    Values y = plain_batch_norm(inputs, shape, samples, ops::BatchNorm().eps);
    for (std::int64_t i = 0; i < real; ++i) y[i] = std::max(y[i] + (residual ? inputs[3][i] : 0), 0.0);
    return y;
  };
  return op;
}

OpCase batch_norm_case(Random& random) {
  const Shape shape =
      random.coin() ? random_image_shape(random) : Shape{random.pick({5, 90}), random.pick({1, 17, 300})};
  const std::int64_t samples = random.pick({shape[0], shape[0], shape[0], shape[0] - 1, shape[0] / 2, 1, 0});
  const std::int64_t channels = shape[1];
  ops::BatchNorm settings;
  settings.eps = random.pick<double>({1e-5, 1e-2});
  OpCase op;
  op.description = fmt::format("batch norm {} with {} real samples", to_string(shape), samples);
  op.add_operand(random, shape, shape.size() > 2 ? random_layout(random) : Layout::row_major);
  op.add_operand(random, {channels});
  op.add_operand(random, {channels});
  op.operands[1].is_master = op.operands[2].is_master = true;
  Values& x = op.operands[0].values;
  std::fill(x.begin() + samples * element_count(axes_from(shape, 1)), x.end(), 1e6);
  op.build = [=](Rig& rig, const Ids& ids) {
    const auto running = [&] { return rig.input(rig.master_type({channels}), Values(channels, 1)); };
    return ops::batch_norm(rig.graph(), ids[0], {ids[1], ids[2], running(), running()},
                           rig.control({.samples = samples}), settings);
  };
  op.reference = [=](const Inputs& inputs) { return plain_batch_norm(inputs, shape, samples, settings.eps); };
  return op;
}

}  // namespace tutti::test
