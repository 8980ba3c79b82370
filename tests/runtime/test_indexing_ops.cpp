#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runtime/base/error.h"
#include "runtime/ops/indexing.h"
#include "tests/runtime/map_cases.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using math::Combine;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr std::array kValueDtypes{DType::f32, DType::f64, DType::bf16, DType::f16, DType::i32};

struct Indexed {
  Shape table, rows, index_shape;
  Values index;

  // Some have long runs of one index, some many strips of columns, and some enough work for several threads.
  explicit Indexed(Random& random)
      : table{random.pick({1, 1, 2, 5}), random.pick({1, 3, 40}), random.pick({1, 3, 16, 70})},
        rows{table[0], random.pick({1, 7, 150}), table[2]},
        index_shape{random.coin() ? 1 : table[0], rows[1], random.coin() ? 1 : table[2]},
        index(whole_numbers(random, element_count(index_shape), 0, table[1] - 1)) {}

  [[nodiscard]] std::string text() const { return fmt::format("{} by {}", to_string(table), to_string(index_shape)); }
  TensorId put_index(Rig& rig) const { return rig.input({index_shape, DType::i32}, index); }

  // body(place in the rows, place in the table, whether the index is in range). If it is not, it counts as 0.
  void for_each(const std::function<void(std::int64_t, std::int64_t, bool)>& body) const {
    for (std::int64_t place = 0; place < element_count(rows); ++place) {
      const std::int64_t slice = place / rows[2] / rows[1];
      const std::int64_t row = place / rows[2] % rows[1];
      const std::int64_t column = place % rows[2];
      const auto at = static_cast<std::int64_t>(
          index[(slice % index_shape[0] * rows[1] + row) * index_shape[2] + column % index_shape[2]]);
      const bool is_good = at >= 0 && at < table[1];
      body(place, (slice * table[1] + (is_good ? at : 0)) * table[2] + column, is_good);
    }
  }

  [[nodiscard]] Values gathered(const Values& x, double spoiled = kNan) const {
    Values y(element_count(rows));
    for_each([&](std::int64_t row, std::int64_t at, bool is_good) { y[row] = is_good ? x[at] : spoiled; });
    return y;
  }

  [[nodiscard]] Values scattered(const Values& values, Combine combine, Values y, double spoiled = kNan) const {
    for_each([&](std::int64_t row, std::int64_t at, bool) { y[at] = joined(combine, y[at], values[row]); });
    for_each([&](std::int64_t, std::int64_t at, bool is_good) { y[at] = is_good ? y[at] : spoiled; });
    return y;
  }
};

Values running_sums(Values x, const Shape& shape, bool from_end) {
  const std::int64_t count = std::ssize(x);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t at = from_end ? count - 1 - i : i;
    if (i / shape[2] % shape[1] > 0) x[at] += x[from_end ? at + shape[2] : at - shape[2]];
  }
  return x;
}

TEST_SUITE_BEGIN("indexing ops");

TEST_CASE("gather and a scatter's sum, and their gradients") {
  for_each_seed(24, [](Device& device, Random& random) {
    const Indexed by(random);
    OpCase gather{"gather from " + by.text(),
                  {},
                  [&](Rig& rig, const std::vector<TensorId>& in) {
                    return rig.graph().apply(make_op<ops::Gather>(), {in[0], by.put_index(rig)});
                  },
                  [&](const std::vector<Values>& in) { return by.gathered(in[0]); }};
    gather.add_operand(random, by.table);
    check_op(device, gather, random);
    OpCase scatter{
        "scatter into " + by.text(),
        {},
        [&](Rig& rig, const std::vector<TensorId>& in) {
          return rig.graph().apply(make_op<ops::Scatter>(Combine::sum), {in[0], by.put_index(rig)}, rig.type(by.table));
        },
        [&](const std::vector<Values>& in) {
          return by.scattered(in[0], Combine::sum, Values(element_count(by.table)));
        }};
    scatter.add_operand(random, by.rows);
    check_op(device, scatter, random);
  });
}

TEST_CASE("gather and scatter are exact in every dtype, and show an index that is out of range") {
  for_each_seed(60, [](Device& device, Random& random) {
    Indexed by(random);
    for (std::int64_t bad = random.pick({0, 0, 1, 3}); bad > 0; --bad) {
      by.index[random.between(0, std::ssize(by.index) - 1)] =
          random.pick<double>({-1, static_cast<double>(by.table[1]), -0x1p31, 0x1p31 - 1});
    }
    const DType dtype = kValueDtypes.at(random.between(0, 4));
    const auto combine = static_cast<Combine>(random.between(0, 2));
    const bool accumulate = combine == Combine::sum && random.coin();
    INFO(fmt::format("{}, {}, {}, accumulate {}", by.text(), to_string(dtype),
                     math::kCombineNames.at(static_cast<int>(combine)), accumulate));
    const Values table = whole_numbers(random, element_count(by.table), -9, 9);
    Values rows = whole_numbers(random, element_count(by.rows), -50, 50);
    if (is_float(dtype)) rows[random.between(0, std::ssize(rows) - 1)] = kNan;

    Rig rig(device, dtype);
    const TensorId index = by.put_index(rig);
    const TensorId gathered = rig.result(rig.type(by.rows));
    const TensorId scattered = rig.input(rig.type(by.table), table);
    rig.graph().add_node(make_op<ops::Gather>(), {rig.input(rig.type(by.table), table), index}, {gathered});
    rig.graph()
        .add_node(make_op<ops::Scatter>(combine), {rig.input(rig.type(by.rows), rows), index}, {scattered})
        .accumulates[0] = accumulate;
    rig.run();

    const double spoiled = is_float(dtype) ? kNan : -0x1p31;
    const Values start = accumulate ? table : Values(table.size(), identity_of(combine));
    check_close("gather", rig.read(gathered), by.gathered(table, spoiled), 0);
    check_close("scatter", rig.read(scattered), as_stored(by.scattered(rows, combine, start, spoiled), dtype), 0);
  });
}

TEST_CASE("a scatter of many values into a few places") {
  for_each_seed(4, [](Device& device, Random& random) {
    const Values index = whole_numbers(random, 20000, 0, 2);
    const Values values = whole_numbers(random, 20000, -100, 100);
    Values expected(4);
    for (std::size_t i = 0; i < index.size(); ++i) expected[static_cast<std::size_t>(index[i])] += values[i];
    Rig rig(device, DType::f32);
    const TensorType list = rig.type({1, 20000, 1});
    const TensorId y = rig.result(rig.type({1, 4, 1}));
    rig.graph().add_node(make_op<ops::Scatter>(Combine::sum),
                         {rig.input(list, values), rig.input(list.with(DType::i32), index)}, {y});
    rig.run();
    check_close("sums", rig.read(y), expected, 0);
  });
}

TEST_CASE("cumulative sums, their gradients, and their precision in every dtype") {
  for_each_seed(20, [](Device& device, Random& random) {
    const Shape shape{random.pick({1, 4}), random.pick({1, 9, 33, 130}), random.pick({1, 3, 70})};
    const bool from_end = random.coin();
    const OpPointer op = make_op<ops::CumulativeSum>(from_end);
    OpCase sums{fmt::format("{}, from the end {}", to_string(shape), from_end),
                {},
                [&](Rig& rig, const std::vector<TensorId>& in) { return rig.graph().apply(op, in); },
                [&](const std::vector<Values>& in) { return running_sums(in[0], shape, from_end); }};
    sums.add_operand(random, shape);
    check_op(device, sums, random);

    // Sums that were kept in the dtype would round, and integers overflow.
    Rig rig(device, kValueDtypes.at(random.between(0, 4)));
    const TensorType type = rig.type(shape);
    const Values x = scaled(whole_numbers(random, type.count(), -20, 100), type.dtype == DType::i32 ? 1000001 : 1);
    const TensorId y = rig.result(type);
    rig.graph().add_node(op, {rig.input(type, x)}, {y});
    rig.run();
    Values expected = running_sums(x, shape, from_end);
    std::ranges::replace_if(
        expected, [](double sum) { return sum >= 0x1p31; }, -0x1p31);
    check_close(to_string(type), rig.read(y), as_stored(expected, type.dtype), 0);
  });
}

TEST_CASE("argsort is stable, and takes NaN for the largest") {
  for_each_seed(30, [](Device& device, Random& random) {
    Rig rig(device, kValueDtypes.at(random.between(0, 4)));
    const TensorType type = rig.type({random.pick({1, 5}), random.pick({1, 8, 9, 64, 100, 600}), 1});
    const bool descending = random.coin();
    Values x = whole_numbers(random, type.count(), -40, 40);
    for (double& value : x) {
      if (is_float(type.dtype))
        value = random.pick<double>({value, value, value / 8, kNan, -kNan, -0.0, kInfinity, -kInfinity});
      if (type.dtype == DType::i32) value += 0x1p30;  // beyond what fp32 tells apart
    }
    const TensorId y = rig.result(type.with(DType::i32));
    rig.graph().add_node(make_op<ops::ArgSort>(descending), {rig.input(type, x)}, {y});
    rig.run();

    Values expected;
    for (std::int64_t start = 0; start < type.count(); start += type.shape[1]) {
      std::vector<int> order(type.shape[1]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int i, int j) {
        const double a = x[start + (descending ? j : i)];
        const double b = x[start + (descending ? i : j)];
        return a < b || (std::isnan(b) && !std::isnan(a));
      });
      expected.insert(expected.end(), order.begin(), order.end());
    }
    check_close(fmt::format("{}, descending {}", to_string(type), descending), rig.read(y), expected, 0);
  });
}

TEST_CASE("the indexing ops refuse operands that do not fit") {
  const auto infer = [](const Op& op, const std::vector<TensorType>& types, const TensorType& y = {}) {
    Graph graph;
    std::vector<TensorId> inputs(types.size());
    std::ranges::transform(types, inputs.begin(), [&](const TensorType& type) { return graph.add_tensor(type); });
    return op.infer({graph, inputs, std::array{graph.add_tensor(y)}}).outputs[0].type;
  };
  const TensorType table{{2, 5, 3}};
  const TensorType index{{1, 4, 3}, DType::i32};
  CHECK(infer(ops::Gather(), {table, index}) == TensorType{{2, 4, 3}});
  for (const TensorType& bad :
       {index.with(DType::f32), TensorType{{3, 4, 1}, DType::i32}, TensorType{{2, 4, 2}, DType::i32},
        TensorType{{2, 4}, DType::i32}, TensorType{{2, 0, 3}, DType::i32}}) {
    CHECK_THROWS_AS(infer(ops::Gather(), {table, bad}), InputError);
    CHECK_THROWS_AS(infer(ops::Scatter(Combine::max), {{{2, 4, 3}}, bad}, table), InputError);
  }
  CHECK_THROWS_AS(infer(ops::Gather(), {table.with(DType::u8), index}), InputError);
  CHECK_THROWS_AS(infer(ops::Scatter(Combine::sum), {table, index}, table), InputError);
  CHECK_THROWS_AS(infer(ops::CumulativeSum(false), {{{1, std::int64_t{1} << 31, 1}}}), InputError);
  CHECK_THROWS_AS(infer(ops::ArgSort(false), {table}), InputError);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
