#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/position_embedding.h"
#include "runtime/ops/products.h"
#include "runtime/passes/differentiate.h"
#include "tests/runtime/op_cases.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using Ids = std::vector<TensorId>;
using Inputs = std::vector<Values>;

struct Problem {
  std::int64_t samples, steps, heads, head_width;
  bool causal;
  Values mask;  // may be empty
  // NOLINTBEGIN(readability-redundant-member-init): callers may leave them out
  Shape bias_shape{};
  Values bias{};  // in place of the mask
  // NOLINTEND(readability-redundant-member-init)

  [[nodiscard]] std::int64_t width() const { return heads * head_width; }
  [[nodiscard]] Shape qkv_shape() const { return {samples, steps, 3 * width()}; }

  TensorId build(Rig& rig, TensorId qkv) const {
    if (!bias.empty())
      return ops::attention(rig.graph(), qkv, rig.input(rig.master_type(bias_shape), bias), heads, causal);
    const TensorId steps_kept = mask.empty() ? kNoTensor : rig.input({{samples, steps}, DType::i32}, mask);
    return ops::attention(rig.graph(), qkv, steps_kept, heads, causal);
  }

  // `row` counts the steps of all samples.
  [[nodiscard]] Values plain_head(const Values& qkv, std::int64_t row, std::int64_t head) const {
    const auto at = [&](std::int64_t step, int part) { return &qkv[(3 * step + part) * width() + head * head_width]; };
    const std::int64_t first = row / steps * steps;
    std::vector<std::pair<double, std::int64_t>> scores;
    for (std::int64_t key = first; key < (causal ? row + 1 : first + steps); ++key) {
      if (!mask.empty() && mask[key] == 0) continue;
      double score = 0;
      for (std::int64_t i = 0; i < head_width; ++i) score += at(row, 0)[i] * at(key, 1)[i];
      score /= std::sqrt(head_width);
      if (!bias.empty()) {
        const std::int64_t matrix = row / steps % bias_shape[0] * bias_shape[1] + head % bias_shape[1];
        score += bias[(matrix * bias_shape[2] + row % bias_shape[2]) * steps + key - first];
      }
      if (score != -std::numeric_limits<double>::infinity()) scores.emplace_back(score, key);
    }
    Values y(head_width);
    if (scores.empty()) return y;
    const double peak = std::ranges::max(scores).first;
    double total = 0;
    for (const auto& [score, key] : scores) {
      const double weight = std::exp(score - peak);
      total += weight;
      for (std::int64_t i = 0; i < head_width; ++i) y[i] += weight * at(key, 2)[i];
    }
    return scaled(y, 1 / total);
  }

  [[nodiscard]] Values plain(const Values& qkv) const {
    Values y;
    for (std::int64_t index = 0; index < samples * steps * heads; ++index) {
      const Values head = plain_head(qkv, index / heads, index % heads);
      y.insert(y.end(), head.begin(), head.end());
    }
    return y;
  }
};

// Padding at the end, at the start, anywhere, or everywhere.
Values random_mask(Random& random, std::int64_t samples, std::int64_t steps) {
  Values mask;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t kind = random.between(0, 4);
    const std::int64_t cut = kind == 4 ? 0 : random.between(0, steps);
    for (std::int64_t step = 0; step < steps; ++step) {
      const bool kept = kind == 0 ? random.coin() : (kind == 1 ? step >= cut : step < cut);
      mask.push_back(kept ? 1 : 0);
    }
  }
  return mask;
}

OpCase case_of(Problem problem, Random& random) {
  if (random.coin()) problem.mask = random_mask(random, problem.samples, problem.steps);
  const Shape shape = problem.qkv_shape();
  return {fmt::format("attention {}, {} heads, causal {}, masked {}", to_string(shape), problem.heads, problem.causal,
                      !problem.mask.empty()),
          {{shape, random.values(element_count(shape), -1.5, 1.5),
            random.coin() ? Layout::row_major : Layout::channels_last}},
          [=](Rig& rig, const Ids& ids) { return problem.build(rig, ids[0]); },
          [=](const Inputs& inputs) { return problem.plain(inputs[0]); }};
}

OpCase short_attention_case(Random& random) {
  return case_of({random.pick({1, 3}),
                  random.pick({1, 2, 7, 16, 35}),
                  random.pick({1, 2, 3}),
                  random.pick({1, 5, 8, 32, 70}),
                  random.coin(),
                  {}},
                 random);
}

// Several blocks of queries and keys, and often fewer heads than threads.
OpCase long_attention_case(Random& random) {
  return case_of({1, random.pick({64, 65, 131, 270}), random.pick({1, 1, 2}), random.pick({3, 16}), random.coin(), {}},
                 random);
}

// Each matrix hides keys at random, after the query, outside a window, from some step on, or up to some step. With
// -infinity a query may have no key, and with the lowest float it keeps one, as a gradient needs.
OpCase biased_attention_case(Random& random) {
  const std::int64_t steps = random.pick({1, 7, 35, 65, 150});
  Problem problem{random.pick({1, 2}), steps, random.pick({1, 2}), random.pick({3, 16}), random.between(0, 3) == 0, {}};
  problem.bias_shape = {random.pick({1, problem.samples}), random.pick({1, problem.heads}),
                        random.pick({1, steps, steps}), steps};
  problem.bias = random.values(element_count(problem.bias_shape), -2, 2);
  const std::int64_t rows = problem.bias_shape[2];
  for (std::int64_t start = 0; start < std::ssize(problem.bias); start += rows * steps) {
    const std::int64_t kind = random.between(0, 4);
    const std::int64_t cut = random.between(0, steps);
    const bool is_finite = random.coin();
    for (std::int64_t i = 0; i < rows * steps; ++i) {
      const std::int64_t query = i / steps;
      const std::int64_t key = i % steps;
      const std::array is_hidden{random.coin(), key > query, std::abs(key - query) > cut / 8, key >= cut, key < cut};
      if (!is_hidden.at(kind) || (is_finite && key == query)) continue;
      problem.bias[start + i] =
          is_finite ? std::numeric_limits<float>::lowest() : -std::numeric_limits<double>::infinity();
    }
  }
  OpCase op{fmt::format("attention {}, causal {}, bias {}", to_string(problem.qkv_shape()), problem.causal,
                        to_string(problem.bias_shape)),
            {},
            [=](Rig& rig, const Ids& ids) { return problem.build(rig, ids[0]); },
            [=](const Inputs& inputs) { return problem.plain(inputs[0]); }};
  op.add_operand(random, problem.qkv_shape());
  return op;
}

Values plain_layer_norm(const Inputs& in, bool bias, double eps) {
  const std::int64_t width = std::ssize(in[1]);
  Values y;
  for (std::int64_t start = 0; start < std::ssize(in[0]); start += width) {
    const Values ones(width, 1);
    const Values row = slice(in[0], start, start + width);
    const Values centred = add_scaled(row, -dot(row, ones) / static_cast<double>(width), ones);
    const double deviation = std::sqrt(dot(centred, centred) / static_cast<double>(width) + eps);
    for (std::int64_t i = 0; i < width; ++i) y.push_back(centred[i] / deviation * in[1][i] + (bias ? in[2][i] : 0));
  }
  return y;
}

OpCase layer_norm_case(Random& random) {
  const std::int64_t width = random.pick({1, 7, 32, 72, 301});
  const Shape shape = random.coin() ? Shape{random.pick({1, 5}), width} : Shape{3, random.pick({2, 23, 101}), width};
  const bool bias = random.coin();
  const auto eps = random.pick<double>({1e-5, 1e-2});
  OpCase op;
  op.description = fmt::format("layer norm {}, bias {}", to_string(shape), bias);
  op.add_operand(random, shape, shape.size() > 2 && random.coin() ? Layout::channels_last : Layout::row_major);
  for (int i = 0; i < (bias ? 2 : 1); ++i)
    op.operands.push_back({{width}, random.values(width), Layout::row_major, true});
  op.build = [=](Rig& rig, const Ids& ids) {
    return ops::layer_norm(rig.graph(), ids[0], ids[1], bias ? ids[2] : kNoTensor, eps);
  };
  op.reference = [=](const Inputs& inputs) { return plain_layer_norm(inputs, bias, eps); };
  return op;
}

OpCase position_embedding_case(Random& random) {
  const Shape shape{random.pick({1, 3, 70}), random.pick({1, 5, 16}), random.pick({1, 7, 40})};
  const Shape table{shape[1] + random.pick({0, 3}), shape[2]};
  OpCase op;
  op.description = fmt::format("positions {} for {}", to_string(table), to_string(shape));
  op.add_operand(random, shape, random.coin() ? Layout::channels_last : Layout::row_major);
  op.operands.push_back({table, random.values(element_count(table)), Layout::row_major, true});
  op.build = [](Rig& rig, const Ids& ids) { return ops::position_embedding(rig.graph(), ids[0], ids[1]); };
  op.reference = [used = shape[1] * shape[2]](const Inputs& inputs) {
    Values y = inputs[0];
    for (std::int64_t i = 0; i < std::ssize(y); ++i) y[i] += inputs[1][i % used];
    return y;
  };
  return op;
}

void check_in_all_dtypes(OpCase (*make)(Random&), int seeds) {
  for_each_seed(seeds, [&](Device& device, Random& random) { check_op(device, make(random), random); });
  for_each_seed(seeds / 2, [&](Device& device, Random& random) { check_op_in_16_bits(device, make(random), random); });
}

Values attend(Device& device, DType dtype, const Problem& problem, const Values& qkv) {
  Rig rig(device, dtype);
  const TensorId y = rig.keep(problem.build(rig, rig.input(rig.type(problem.qkv_shape()), qkv)));
  rig.run();
  return rig.read(y);
}

TEST_SUITE_BEGIN("transformer ops");

TEST_CASE("attention matches plain loops and finite differences") {
  SUBCASE("short") { check_in_all_dtypes(short_attention_case, 48); }
  SUBCASE("long") { check_in_all_dtypes(long_attention_case, 24); }
  SUBCASE("with a bias") { check_in_all_dtypes(biased_attention_case, 48); }
}

TEST_CASE("keys that all have the lowest bias share a query's weight") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    Problem problem{1, 140, 1, 4, random.coin(), {}, {1, 1, 1, 140}, Values(140, std::numeric_limits<float>::lowest())};
    if (problem.causal) std::fill(problem.bias.begin() + 100, problem.bias.end(), 0);
    const Values qkv = random.values(element_count(problem.qkv_shape()));
    check_close("output", attend(device, dtype, problem, qkv), problem.plain(qkv), tolerance_of(dtype));
  });
}

TEST_CASE("only a bias that needs a gradient keeps attention from its own kernel") {
  for (const bool is_detached : {false, true}) {
    Graph graph;
    ops::StridedBuilder builder(graph);
    const ops::Strided x = builder.whole(graph.add_parameter({{2, 3, 5, 4}}, {}, {}));
    const ops::Strided table = builder.whole(graph.add_parameter({{3, 1, 5}}, {}, {}));
    const ops::Strided bias =
        builder.apply(math::Function::exp, table.shape, {is_detached ? builder.detach(table) : table}, DType::f32);
    ops::attention(builder, {x, x, x, bias, 0.5, false}, DType::f32);
    const auto fused = std::ranges::find_if(graph.nodes(), &Node::as<ops::Attention>);
    REQUIRE((fused != graph.nodes().end()) == is_detached);
    if (is_detached) CHECK(graph.shape(fused->inputs[ops::Attention::kMask]) == Shape{1, 3, 1, 5});
  }
}

TEST_CASE("layer norm matches plain loops and finite differences") { check_in_all_dtypes(layer_norm_case, 36); }

TEST_CASE("position embedding matches plain loops and finite differences") {
  check_in_all_dtypes(position_embedding_case, 24);
}

TEST_CASE("attention takes scores far beyond the range of exp") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Problem problem{1, 140, 1, 4, random.coin(), {}};
    Values qkv(element_count(problem.qkv_shape()));
    for (double& value : qkv) value = static_cast<double>(random.between(-60, 60));  // so that scores are exact
    check_close("output", attend(device, dtype, problem, qkv), problem.plain(qkv), tolerance_of(dtype));
  });
}

TEST_CASE("NaN in a key reaches just the queries that see it") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    const Problem problem{1, 20, 1, 1, true, {}};
    Values qkv = random.values(60);
    qkv[3 * 9 + 1] = std::numeric_limits<double>::quiet_NaN();
    const Values y = attend(device, dtype, problem, qkv);
    for (int step = 0; step < 20; ++step) CHECK(std::isnan(y[step]) == (step >= 9));
  });
}

TEST_CASE("attention's memory grows no faster than the sequence") {
  for_each_seed(2, [](Device& device, Random&) {
    const auto bytes_for = [&](std::int64_t steps) {
      Graph graph;
      const TensorId y = ops::attention(graph, graph.add_parameter({{4, steps, 12}}, {}, {}), kNoTensor, 1, false);
      differentiate(graph, y, y, false);
      std::size_t bytes = 0;
      for (const Node& node : graph.nodes()) {
        bytes += device.prepare(graph, node)->workspace_bytes();
        for (const TensorId id : node.outputs) bytes += graph.type(id).bytes();
      }
      return bytes;
    };
    CHECK(bytes_for(65536) <= 16 * bytes_for(4096));
  });
}

TEST_CASE("layer norm keeps its precision far from zero, and needs no gradient for its input") {
  for_each_seed(kDeviceVariants, [](Device& device, Random& random) {
    Rig rig(device, DType::f32);
    const Inputs in{random.values(64, 999, 1001), random.values(64)};
    const TensorId weight = rig.parameter(rig.type({64}), in[1]);
    const TensorId y = ops::layer_norm(rig.graph(), rig.input(rig.type({1, 64}), in[0]), weight, kNoTensor, 1e-5);
    const TensorId kept = rig.keep(y);
    differentiate(rig.graph(), y, rig.input(rig.type({1, 64}), in[1]), false);
    rig.run();
    const Values expected = plain_layer_norm(in, false, 1e-5);
    check_close("output", rig.read(kept), expected, 1e-3);
    check_close("weight gradient", rig.read(rig.gradient(weight)), expected, 1e-3);
  });
}

TEST_CASE("both forms of gelu are good to a few units of fp32, and reach their limits") {
  using math::ActivationKind;
  Values x{-1e20, -1e4, 1e4, 1e20};
  for (int i = -1024; i <= 1024; ++i) x.push_back(i / 64.0);
  for (const auto kind : {ActivationKind::gelu, ActivationKind::tanh_gelu}) {
    for_each_seed(kDeviceVariants, [&](Device& device, Random&) {
      const auto results_in = [&](DType dtype) {
        Rig rig(device, dtype);
        const TensorId input = rig.parameter(rig.type({std::ssize(x)}), x);
        const TensorId y = ops::activation(rig.graph(), input, kind);
        const TensorId kept = rig.keep(y);
        differentiate(rig.graph(), y, rig.input(rig.graph().type(y), Values(x.size(), 1)), false);
        rig.run();
        return std::pair(rig.read(kept), rig.read(rig.gradient(input)));
      };
      const auto [values, slopes] = results_in(DType::f32);
      Values errors;
      for (std::size_t i = 0; i < x.size(); ++i) {
        errors.push_back(x[i] == 0 ? values[i] : (values[i] - plain_activation(kind, x[i])) / x[i]);
      }
      check_close("error", errors, Values(x.size(), 0), 3e-7);
      check_close("slope", slopes, results_in(DType::f64).second, 3e-7);
      check_close("slope at the limits", slice(slopes, 0, 4), {0, 0, 1, 1}, 0);
    });
  }
}

TEST_CASE("heads that do not divide the width, and a sequence longer than its table, are bad input") {
  Graph graph;
  const TensorId x = graph.add_tensor({{2, 5, 18}});
  CHECK_THROWS_AS(ops::attention(graph, x, kNoTensor, 4, false), InputError);
  CHECK_THROWS_AS(ops::attention(graph, x, kNoTensor, 9, false), InputError);
  CHECK_THROWS_AS(ops::position_embedding(graph, x, graph.add_tensor({{4, 18}})), InputError);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
