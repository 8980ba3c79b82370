#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/ops/cast.h"
#include "runtime/ops/embedding.h"
#include "runtime/ops/sequence.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using ops::kNoRow;

// A third of them are one id, so that its run spans many threads and pieces.
Values random_ids(Random& random, std::int64_t count, std::int64_t low, std::int64_t rows) {
  Values ids(count);
  const std::int64_t popular = random.between(0, rows - 1);
  for (double& id : ids) id = double(random.between(0, 2) == 0 ? popular : random.between(low, rows - 1));
  return ids;
}

TensorId integers(Rig& rig, const Shape& shape, const Values& values) { return rig.input({shape, DType::i32}, values); }

Values plain_mean(const Values& x, const Values& mask, std::int64_t samples, std::int64_t steps) {
  const std::int64_t width = std::ssize(x) / samples / steps;
  Values y(samples * width);
  for (std::int64_t step = 0; step < samples * steps; ++step) {
    const Values own = slice(mask, step / steps * steps, (step / steps + 1) * steps);
    for (std::int64_t j = 0; j < width && mask[step] != 0; ++j)
      y[step / steps * width + j] += x[step * width + j] / dot(own, own);
  }
  return y;
}

OpCase embedding_case(Random& random) {
  const std::int64_t rows = random.pick({1, 2, 16, 300, 5000});
  const std::int64_t width = random.pick({1, 3, 8, 20});
  const Shape shape{random.pick({1, 5, 40}), random.pick({1, 7, 33})};
  const Values ids = random_ids(random, element_count(shape), 0, rows);
  const bool mean = random.coin();
  const bool masked = mean && random.coin();
  const ops::Lookup lookup{.padding_id = masked || random.coin() ? std::int64_t(ids[0]) : kNoRow};

  OpCase op;
  op.description = fmt::format("{} ids into [{}, {}], mean {}, masked {}", to_string(shape), rows, width, mean, masked);
  op.add_operand(random, {rows, width});
  op.operands[0].is_master = true;
  op.fused_away = "mean_over_time";
  op.build = [=](Rig& rig, const std::vector<TensorId>& table) {
    Graph& graph = rig.graph();
    const TensorId x = integers(rig, shape, ids);
    const TensorId mask = masked ? ops::find_padding(graph, x, double(lookup.padding_id)) : kNoTensor;
    const TensorId y = ops::cast(graph, ops::embedding(graph, x, table[0], rig.control({.samples = shape[0]}), lookup),
                                 rig.type({}).dtype);
    return mean ? ops::mean_over_time(graph, y, mask) : y;
  };
  op.reference = [=, start = op.operands[0].values](const std::vector<Values>& table) {
    Values y;
    Values mask;
    for (const double id : ids) {
      const bool is_padding = id == double(lookup.padding_id);
      const Values row = slice(is_padding ? start : table[0], std::int64_t(id) * width, std::int64_t(id + 1) * width);
      y.insert(y.end(), row.begin(), row.end());
      mask.push_back(masked && is_padding ? 0 : 1);
    }
    return mean ? plain_mean(y, mask, shape[0], shape[1]) : y;
  };
  return op;
}

OpCase mean_over_time_case(Random& random) {
  const Shape shape{random.pick({1, 6}), random.pick({1, 5, 70}), random.pick({1, 3, 16})};
  const bool masked = random.coin();
  Values mask(shape[0] * shape[1], 1);
  for (std::int64_t i = 0; masked && i < std::ssize(mask); ++i) mask[i] = i / shape[1] != 2 && random.coin() ? 1 : 0;
  OpCase op;
  op.description = fmt::format("mean of {}, masked {}", to_string(shape), masked);
  op.add_operand(random, shape);
  op.build = [=](Rig& rig, const std::vector<TensorId>& x) {
    return ops::mean_over_time(rig.graph(), x[0], masked ? integers(rig, {shape[0], shape[1]}, mask) : kNoTensor);
  };
  op.reference = [=](const std::vector<Values>& x) { return plain_mean(x[0], mask, shape[0], shape[1]); };
  return op;
}

TEST_SUITE_BEGIN("embedding");

TEST_CASE("lookups and means over time match plain loops, and their gradients finite differences") {
  for (const auto make : {embedding_case, mean_over_time_case}) {
    for_each_seed(48, [&](Device& device, Random& random) { check_op(device, make(random), random); });
    for_each_seed(12, [&](Device& device, Random& random) { check_op_in_16_bits(device, make(random), random); });
  }
}

TEST_CASE("a step is padding only if all its values are, and its targets then go missing") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    Rig rig(device, dtype);
    Graph& graph = rig.graph();
    const TensorId mask = rig.result({{2, 2}, DType::i32});
    graph.add_node(make_op<ops::FindPadding>(-0.1),
                   {rig.input(rig.type({2, 2, 2}), {-0.1, 0, -0.1, -0.1, 0, -0.1, 3, 4})}, {mask});
    const auto masked = [&](TensorId targets) {
      return graph.add_node(make_op<ops::MaskTargets>(), {targets, mask}, {rig.result(graph.type(targets))}).outputs[0];
    };
    const TensorId labels = masked(integers(rig, {2, 2}, {5, 6, 7, 8}));
    const TensorId values = masked(rig.input(rig.type({2, 2, 2}), {1, 2, 3, 4, 5, 6, 7, 8}));
    rig.run();
    CHECK(rig.read(labels) == Values{5, -1, 7, 8});
    check_close("values", rig.read(values), {1, 2, NAN, NAN, 5, 6, 7, 8}, 0);
  });
}

TEST_CASE("the padding of a short share touches no row") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    Rig rig(device, dtype);
    const std::vector gradient{rig.result(rig.type({3, 1})), rig.result({{3, 2}, DType::i32})};
    rig.graph().add_node(make_op<ops::TouchedRows>(ops::Lookup{.padding_id = 4, .mean = true}),
                         {rig.input(rig.type({3, 1}), {2, 6, 0}), integers(rig, {3, 2}, {1, 4, 0, 1, 0, 0}),
                          rig.control({.samples = 2}), kNoTensor, kNoTensor},
                         gradient);
    rig.run();
    CHECK(rig.read(gradient[0]) == Values{1, 3, 0});
    CHECK(rig.read(gradient[1]) == Values{1, kNoRow, 0, 1, kNoRow, kNoRow});
  });
}

void check_row_update(Device& device, Random& random, DType dtype, int parts) {
  const std::int64_t rows = random.pick({1, 64, 4096, 100'000});
  const std::int64_t width = rows > 4096 ? 1 : random.pick({1, 5, 16});
  const std::int64_t sharers = random.pick({1, 4});
  const std::int64_t count = sharers * random.pick({1, 4, 17, 700});
  const bool adam = random.coin();
  const auto weight = random.pick<double>({0, 3, 3, 3, 3});
  INFO(fmt::format("{} ids into [{}, {}], adam {}", count, rows, width, adam));
  const Values ids = random_ids(random, count, kNoRow, rows);
  const Values values = random.values(count / sharers * width);
  Values table = random.values(rows * width);
  Values moments = random.values(2 * rows * width, 0.1, 1);

  Rig rig(device, dtype);
  const std::vector state{rig.input(rig.type({rows, width}), table),
                          adam ? rig.input(rig.type({rows, 2, width}), moments) : kNoTensor};
  ops::UpdateRows op;
  op.settings = {.kind = math::OptimizerKind::adamw, .eps = 0.01};
  op.gradient_divisor = 2;
  op.parts = parts;
  for (; op.part < parts; ++op.part) {
    rig.graph().add_node(make_op<ops::UpdateRows>(op),
                         {rig.input(rig.type({count / sharers, width}), values), integers(rig, {count}, ids),
                          rig.control({.learning_rate = 0.1, .optimizer_step = 3}),
                          rig.input(ops::LossTotals::type(), {0, weight, 0, 0})},
                         state);
  }
  rig.run();

  std::map<std::int64_t, double> gradient;
  for (std::int64_t i = 0; i < count * width && weight > 0; ++i) {
    const auto id = std::int64_t(ids[i / width]);
    if (id != kNoRow) gradient[id * width + i % width] += 2 / weight * values[i / width / sharers * width + i % width];
  }
  for (const auto& [i, g] : gradient) {
    double& mean = moments[i + i / width * width];
    double& square = moments[i + i / width * width + width];
    mean = 0.9 * mean + 0.1 * g;
    square = 0.999 * square + 0.001 * g * g;
    table[i] -=
        0.1 *
        (adam ? std::sqrt(1 - std::pow(0.999, 3)) / (1 - std::pow(0.9, 3)) * mean / (std::sqrt(square) + 0.01) : g);
  }
  check_close("table", rig.read(state[0]), table, tolerance_of(dtype));
  if (adam) check_close("moments", rig.read(state[1]), moments, tolerance_of(dtype));
}

TEST_CASE("only touched rows move, by plain SGD or SparseAdam on the sum of their gradients") {
  for_each_seed_and_dtype(
      24, [](Device& device, Random& random, DType dtype) { check_row_update(device, random, dtype, 1); });
}

TEST_CASE("the parts of a shared table make up one update") {
  for_each_cpu_seed(12, [](Device& device, Random& random) { check_row_update(device, random, DType::f64, 3); });
}

TEST_CASE("a window's history forgets the ids of the window before") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random&, DType dtype) {
    Rig rig(device, dtype);
    const TensorId control = rig.control({});
    const TensorId ids = integers(rig, {3, 2}, Values(6, 9));
    const TensorId values = rig.input(rig.type({3, 1}), Values(3, 9));
    rig.graph().add_node(make_op<ops::KeepStep>(), {integers(rig, {2}, {4, 5}), control}, {ids});
    rig.graph().add_node(make_op<ops::KeepStep>(), {rig.input(rig.type({1}), {0.5}), control}, {values});
    rig.run();
    rig.write_control(control, {.period_step = 1});
    rig.run();
    CHECK(rig.read(ids) == Values{4, 5, 4, 5, kNoRow, kNoRow});
    CHECK(rig.read(values) == Values{0.5, 0.5, 9});
  });
}

TEST_CASE("packing and unpacking the distinct ids weighs their rows once, and no others") {
  for_each_seed_and_dtype(24, [](Device& device, Random& random, DType dtype) {
    const std::int64_t rows = random.pick({1, 8, 5000});
    const std::int64_t width = random.pick({1, 4});
    const Values ids =
        random.between(0, 5) == 0 ? Values(3, kNoRow) : random_ids(random, random.pick({1, 200}), kNoRow, rows);
    const std::int64_t most = std::min(rows, std::ssize(ids));
    Values table = random.values(rows * width);
    Rig rig(device, dtype);
    Graph& graph = rig.graph();
    const TensorId state = rig.input(rig.type({rows, width}), table);
    const TensorId distinct = rig.result({{most}, DType::i32});
    const TensorId count = rig.result({{1}, DType::i32});
    const TensorId packed = rig.result(rig.type({most, width}));
    graph.add_node(make_op<ops::DistinctIds>(rows), {integers(rig, {std::ssize(ids)}, ids)}, {distinct, count});
    graph.add_node(make_op<ops::PackRows>(), {state, distinct, rig.control({.replica_weight = 0.5})}, {packed});
    graph.add_node(make_op<ops::UnpackRows>(), {packed, distinct}, {state});
    rig.run();

    std::set<double> touched(ids.begin(), ids.end());
    touched.erase(kNoRow);
    Values expected(touched.begin(), touched.end());
    expected.resize(most, kNoRow);
    for (std::int64_t i = 0; i < rows * width; ++i)
      table[i] *= touched.contains(std::floor(double(i) / double(width))) ? 0.5 : 1;
    CHECK(rig.read(distinct) == expected);
    CHECK(rig.read(count) == Values{double(touched.size())});
    CHECK(rig.read(state) == table);
    const std::int64_t used = std::ssize(touched) * width;
    CHECK(slice(rig.read(packed), used, most * width) == Values(most * width - used));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
