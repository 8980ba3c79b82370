#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/ops/last_step.h"
#include "runtime/ops/recurrent.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using math::CellKind;

struct Sequences {
  std::int64_t samples, steps;
  Values mask;  // empty for none

  [[nodiscard]] std::vector<std::int64_t> real_steps(std::int64_t sample, bool reversed) const {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = sample * steps; row < (sample + 1) * steps; ++row) {
      if (mask.empty() || mask[row] != 0) rows.push_back(row);
    }
    if (reversed) std::ranges::reverse(rows);
    return rows;
  }

  TensorId mask_in(Rig& rig) const {
    return mask.empty() ? kNoTensor : rig.input({{samples, steps}, DType::i32}, mask);
  }
};

// Padding leads, trails, leaves holes and fills whole samples.
Sequences random_sequences(Random& random, std::int64_t samples, std::int64_t steps) {
  Sequences sequences{samples, steps, {}};
  if (random.between(0, 2) == 0) return sequences;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t begin = random.coin() ? 0 : random.between(0, steps);
    const std::int64_t end = random.coin() ? steps : random.between(begin, steps);
    for (std::int64_t step = 0; step < steps; ++step) {
      sequences.mask.push_back(step >= begin && step < end && random.between(0, 7) > 0 ? 1 : 0);
    }
  }
  return sequences;
}

struct Layer {
  CellKind cell;
  Sequences sequences;
  std::int64_t features, units, directions;
  bool has_bias;

  // The operands are x, and for each direction weight_ih, weight_hh and perhaps bias_ih and bias_hh.
  [[nodiscard]] std::size_t first_operand(std::int64_t direction) const { return 1 + direction * (has_bias ? 4 : 2); }

  TensorId build(Rig& rig, const std::vector<TensorId>& in, bool training) const {
    std::vector<ops::RecurrentWeights> weights;
    for (std::int64_t direction = 0; direction < directions; ++direction) {
      const TensorId* own = &in[first_operand(direction)];
      weights.push_back({own[0], own[1], has_bias ? own[2] : kNoTensor, has_bias ? own[3] : kNoTensor});
    }
    return ops::recurrent(rig.graph(), in[0], sequences.mask_in(rig), cell, weights, training);
  }

  [[nodiscard]] Values affine(const Values* weight, const Values& x) const {
    Values y = has_bias ? weight[2] : Values(weight->size() / x.size());
    for (std::size_t i = 0; i < y.size(); ++i) {
      for (std::size_t j = 0; j < x.size(); ++j) y[i] += (*weight)[i * x.size() + j] * x[j];
    }
    return y;
  }

  void plain_step(const Values& a, const Values& b, Values& h, Values& c) const {
    for (std::int64_t j = 0; j < units; ++j) {
      const auto sum = [&](int gate) { return a[gate * units + j] + b[gate * units + j]; };
      const auto sigmoid = [&](int gate) { return 1 / (1 + std::exp(-sum(gate))); };
      if (cell == CellKind::lstm) {
        c[j] = sigmoid(1) * c[j] + sigmoid(0) * std::tanh(sum(2));
        h[j] = sigmoid(3) * std::tanh(c[j]);
      } else {
        h[j] = (1 - sigmoid(1)) * std::tanh(a[2 * units + j] + sigmoid(0) * b[2 * units + j]) + sigmoid(1) * h[j];
      }
    }
  }

  [[nodiscard]] Values plain(const std::vector<Values>& in) const {
    Values y(sequences.samples * sequences.steps * directions * units);
    for (std::int64_t sample = 0; sample < sequences.samples; ++sample) {
      for (std::int64_t direction = 0; direction < directions; ++direction) {
        const Values* own = &in[first_operand(direction)];
        Values h(units);
        Values c(units);
        for (const std::int64_t row : sequences.real_steps(sample, direction == 1)) {
          plain_step(affine(own, slice(in[0], row * features, (row + 1) * features)), affine(own + 1, h), h, c);
          std::ranges::copy(h, y.begin() + (row * directions + direction) * units);
        }
      }
    }
    return y;
  }
};

Layer random_layer(Random& random, std::int64_t samples, std::int64_t steps, std::int64_t units) {
  return {random.pick<CellKind>({CellKind::lstm, CellKind::gru}),
          random_sequences(random, samples, steps),
          random.between(1, 9),
          units,
          random.between(1, 2),
          random.between(0, 3) > 0};
}

Layer small_layer(Random& random) {
  return random_layer(random, random.pick({1, 2, 5, 7, 13}), random.between(1, 6), random.pick({1, 3, 8, 16, 19, 33}));
}

OpCase case_of(const Layer& layer, Random& random) {
  OpCase op;
  op.description = fmt::format("{} gates, [{}, {}, {}] to {} x {}, bias {}, mask {}", math::gate_count(layer.cell),
                               layer.sequences.samples, layer.sequences.steps, layer.features, layer.directions,
                               layer.units, layer.has_bias, !layer.sequences.mask.empty());
  op.add_operand(random, {layer.sequences.samples, layer.sequences.steps, layer.features},
                 random.pick<Layout>({Layout::row_major, Layout::channels_last}));
  const std::int64_t rows = math::gate_count(layer.cell) * layer.units;
  std::vector<Shape> shapes{{rows, layer.features}, {rows, layer.units}};
  if (layer.has_bias) shapes.insert(shapes.end(), 2, {rows});
  const double bound = 1 / std::sqrt(static_cast<double>(layer.units));
  for (std::int64_t direction = 0; direction < layer.directions; ++direction) {
    for (const Shape& shape : shapes)
      op.operands.push_back({shape, random.values(element_count(shape), -bound, bound)});
  }
  op.build = [=](Rig& rig, const std::vector<TensorId>& in) { return layer.build(rig, in, true); };
  op.reference = [=](const std::vector<Values>& in) { return layer.plain(in); };
  return op;
}

OpCase last_step_case(Random& random) {
  const Sequences sequences = random_sequences(random, random.between(1, 9), random.between(1, 7));
  const std::int64_t directions = random.between(1, 2);
  const std::int64_t width = random.pick({1, 3, 8, 70});
  OpCase op;
  op.description = fmt::format("[{}, {}, {} x {}]", sequences.samples, sequences.steps, directions, width);
  op.add_operand(random, {sequences.samples, sequences.steps, directions * width},
                 random.pick<Layout>({Layout::row_major, Layout::channels_last}));
  op.build = [=](Rig& rig, const std::vector<TensorId>& in) {
    return ops::last_step(rig.graph(), in[0], sequences.mask_in(rig), directions == 2);
  };
  op.reference = [=](const std::vector<Values>& in) {
    Values y(sequences.samples * directions * width);
    for (std::int64_t part = 0; part < sequences.samples * directions; ++part) {
      const std::int64_t direction = part % directions;
      const std::vector<std::int64_t> rows = sequences.real_steps(part / directions, direction == 1);
      if (!rows.empty()) std::copy_n(&in[0][(rows.back() * directions + direction) * width], width, &y[part * width]);
    }
    return y;
  };
  return op;
}

TEST_SUITE_BEGIN("recurrent");

TEST_CASE("lstm and gru match plain loops, and their gradients match finite differences") {
  for_each_seed(8 * kDeviceVariants,
                [](Device& device, Random& random) { check_op(device, case_of(small_layer(random), random), random); });
}

TEST_CASE("lstm and gru are right where threads split the units") {
  for_each_cpu_seed(2 * kDeviceVariants, [](Device& device, Random& random) {
    check_op(device, case_of(random_layer(random, random.between(2, 7), 3, random.pick({130, 144, 261})), random),
             random);
  });
}

TEST_CASE("in bf16, lstm and gru lose only the rounding of what they store") {
  for_each_seed(4 * kDeviceVariants, [](Device& device, Random& random) {
    check_op_in_16_bits(device, case_of(small_layer(random), random), random);
  });
}

TEST_CASE("outside training, lstm and gru give the same output and keep nothing else") {
  for_each_seed_and_dtype(2 * kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Layer layer = small_layer(random);
    const OpCase op = case_of(layer, random);
    INFO(op.description);
    Rig rig(device, dtype);
    std::vector<TensorId> inputs;
    std::vector<Values> values;
    for (const OpCase::Operand& operand : op.operands) {
      inputs.push_back(rig.input(rig.type(operand.shape), operand.values));
      values.push_back(operand.values);
    }
    const TensorId y = layer.build(rig, inputs, false);
    const std::vector<TensorId> outputs = rig.graph().nodes().back().outputs;
    CHECK(std::ranges::count(outputs, kNoTensor) == std::ssize(outputs) - 1);
    const TensorId kept = rig.keep(y);
    rig.run();
    check_close("output", rig.read(kept), layer.plain(values), tolerance_of(dtype));
  });
}

TEST_CASE("last_step matches plain loops, and its gradient matches finite differences") {
  for_each_seed(4 * kDeviceVariants, [](Device& device, Random& random) {
    check_op(device, last_step_case(random), random);
    check_op_in_16_bits(device, last_step_case(random), random);
  });
}

TEST_CASE("an odd number of features has no two directions") {
  Graph graph;
  CHECK_THROWS_AS(ops::last_step(graph, graph.add_tensor({{2, 4, 5}}), kNoTensor, true), InputError);
}

TEST_CASE("the gates' sigmoid and tanh are right to a few units in the last place, and reach their limits") {
  double worst = 0;
  for (int exponent = -100'000; exponent <= 6'300; ++exponent) {
    for (const float sign : {-1.0F, 1.0F}) {
      const float x = sign * std::exp2(static_cast<float>(exponent) / 1000);
      const double exact = x;
      worst = std::max({worst, std::abs(math::gate_tanh(x) / std::tanh(exact) - 1),
                        std::abs(math::gate_sigmoid(x) * (1 + std::exp(-exact)) - 1)});
    }
  }
  CHECK(worst < 3 * std::numeric_limits<float>::epsilon());
  for (const float large : {90.0F, 1e20F, std::numeric_limits<float>::infinity()}) {
    CHECK(math::gate_tanh(large) == 1);
    CHECK(math::gate_tanh(-large) == -1);
    CHECK(math::gate_sigmoid(large) == 1);
    CHECK(math::gate_sigmoid(-large) < 1e-34);
  }
  CHECK(std::isnan(math::gate_tanh(std::numeric_limits<float>::quiet_NaN())));
  CHECK(std::isnan(math::gate_sigmoid(std::numeric_limits<float>::quiet_NaN())));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
