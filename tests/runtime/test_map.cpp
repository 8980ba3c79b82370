#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/ops/elementwise.h"
#include "tests/runtime/map_cases.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using math::Combine;
using math::Function;
using ops::Map;
using ops::Term;

DType any_dtype(Random& random) { return static_cast<DType>(random.between(0, 5)); }

// Up to a few tiles along an axis, and at times enough for several threads or blocks.
Shape random_shape(Random& random, std::int64_t most) {
  Shape shape(random.pick({0, 1, 2, 2, 3, 3, 4, 5}), 1);
  for (const std::size_t axis : random_order(random, shape.size())) {
    shape[axis] = std::min(random.pick({1, 2, 3, 7, 16, 37, 130, 1100}), most / element_count(shape));
  }
  return shape;
}

// Its values stay whole numbers that fp32 holds, so that results are exact. A long one needs many registers.
ops::Expression exact_expression(Random& random, std::size_t inputs, std::size_t positions) {
  ops::ExpressionBuilder builder;
  std::vector<Term> terms;
  terms.reserve(inputs + positions);
  for (std::size_t i = 0; i < inputs; ++i) terms.push_back(builder.input(i));
  for (std::size_t i = 0; i < positions; ++i)
    terms.push_back(call(Function::fmod, builder.position(i), builder.constant(7)));
  if (terms.empty() || random.coin()) terms.push_back(builder.constant(-3));
  const auto any = [&] { return terms[random.between(0, std::ssize(terms) - 1)]; };
  for (std::int64_t more = random.pick({0, 0, 2, 20}); more > 0; --more) {
    const auto function =
        random.pick<Function>({Function::subtract, Function::multiply, Function::maximum, Function::where});
    std::vector<Term> operands(math::arity_of(function));
    std::ranges::generate(operands, any);
    terms.push_back(call(Function::fmod, builder.call(function, operands), builder.constant(11)));
  }
  Term result = terms.back();
  for (std::size_t i = 0; i + 1 < terms.size(); ++i) result = i % 2 == 0 ? terms[i] - result : result + terms[i];
  return builder.finish(result);
}

Map elementwise(std::int64_t count, Function function, bool in_doubles) {
  ops::ExpressionBuilder builder;
  std::vector<Term> operands(std::max(math::arity_of(function), 1));
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = builder.input(i);
  Map map;
  map.shape = {count};
  map.output = {{1}};
  map.inputs.assign(operands.size(), map.output);
  map.expression = builder.finish(function == Function::input ? operands[0] : builder.call(function, operands));
  map.in_doubles = in_doubles;
  return map;
}

TensorId copy_into(Rig& rig, TensorId from, TensorId to) {
  rig.graph().add_node(make_op<Map>(elementwise(rig.graph().type(to).count(), Function::input, true)), {from}, {to});
  return to;
}

// A Map with all that it needs to run once.
struct Problem {
  Map map;
  std::vector<TensorType> types;
  std::vector<Values> inputs;
  TensorType y;

  void add_input(Random& random, const Placed& placed, DType dtype) {
    map.inputs.push_back(placed.access);
    types.push_back({{placed.count}, dtype});
    inputs.push_back(whole_numbers(random, placed.count, dtype == DType::u8 ? 0 : -6, dtype == DType::u8 ? 1 : 6));
  }

  // It starts with random values in y, or in the base. Half of the time, the Map is put in its standard form.
  void check(Device& device, Random& random, bool accumulate, bool in_place) const {
    INFO(fmt::format("{} to {}, accumulate {}, in place {}", text_of(map), to_string(y), accumulate, in_place));
    const Values earlier = as_stored(whole_numbers(random, y.count(), -6, 6), y.dtype);
    Rig rig(device, y.dtype);
    Graph& graph = rig.graph();
    std::vector<TensorId> operands;
    if (map.has_base()) operands.push_back(rig.input(y, earlier));
    for (std::size_t i = 0; i < inputs.size(); ++i) operands.push_back(rig.input(types[i], inputs[i]));
    if (in_place) operands[0] = copy_into(rig, operands[0], graph.add_tensor(y));
    const OpPointer op = random.coin() && !map.may_overwrite_first ? normalised(map, operands) : make_op<Map>(map);
    const TensorId result = accumulate ? rig.input(y, earlier) : rig.result(y);
    graph.add_node(op, operands, {in_place ? graph.add_tensor(y) : result}).accumulates[0] = accumulate;
    if (in_place) copy_into(rig, graph.nodes().back().outputs[0], result);
    rig.run();

    const Values actual = rig.read(result);
    const Values rest =
        accumulate || map.has_base() ? earlier : (map.rest == Map::Rest::zero ? Values(y.count()) : actual);
    check_close("y", as_stored(actual, y.dtype), as_stored(apply_map(map, inputs, rest, accumulate), y.dtype), 0);
  }
};

struct FunctionCase {
  Function function;
  double (*reference)(double, double, double);
  double low = -4, high = 4;
};

// Of lgamma, from finite differences in long doubles.
double lgamma_slope(double x) {
  constexpr long double kStep = 1e-4L;
  const auto change = [&](long double step) { return std::lgamma(x + step) - std::lgamma(x - step); };
  return static_cast<double>((8 * change(kStep) - change(2 * kStep)) / (12 * kStep));
}

std::vector<FunctionCase> function_cases() {
  using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil, std::cos,
      std::cosh, std::erf, std::erfc, std::exp, std::expm1, std::floor, std::fmod, std::lgamma, std::log, std::log1p,
      std::pow, std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::trunc;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CASE(name, formula, ...)                                                                        \
  FunctionCase {                                                                                        \
    Function::name,                                                                                     \
        []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { \
          return formula;                                                                               \
        },                                                                                              \
        __VA_ARGS__                                                                                     \
  }
  // clang-format off
  return {CASE(negate, -a), CASE(abs, abs(a)), CASE(sign, a / abs(a)), CASE(floor, floor(a)), CASE(ceil, ceil(a)),
          CASE(round, std::round(a)), CASE(trunc, trunc(a)), CASE(sqrt, sqrt(a), 0.1), CASE(exp, exp(a)),
          CASE(expm1, expm1(a)), CASE(log, log(a), 0.1), CASE(log1p, log1p(a), -0.9), CASE(sin, sin(a)),
          CASE(cos, cos(a)), CASE(tan, tan(a), -1.4, 1.4), CASE(asin, asin(a), -0.9, 0.9),
          CASE(acos, acos(a), -0.9, 0.9), CASE(atan, atan(a)), CASE(sinh, sinh(a)), CASE(cosh, cosh(a)),
          CASE(asinh, asinh(a)), CASE(acosh, acosh(a), 1.1), CASE(atanh, atanh(a), -0.9, 0.9), CASE(erf, erf(a)),
          CASE(erfc, erfc(a)), CASE(lgamma, lgamma(a), 0.2, 9), CASE(lgamma, lgamma(a), -1.8, -1.2),
          CASE(digamma, lgamma_slope(a), 0.3, 9), CASE(digamma, lgamma_slope(a), -2.7, -2.3),
          CASE(relu, (a + abs(a)) / 2), CASE(gelu, a * erfc(-a / sqrt(2)) / 2),
          CASE(tanh_gelu, a * (1 + tanh(sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))) / 2),
          CASE(silu, a / (1 + exp(-a))), CASE(tanh, tanh(a)), CASE(sigmoid, 1 / (1 + exp(-a))),
          CASE(add, a + b), CASE(subtract, a - b), CASE(multiply, a * b), CASE(divide, a / b, 0.3),
          CASE(pow, pow(a, b), 0.3, 3), CASE(maximum, std::max(a, b)), CASE(minimum, std::min(a, b)),
          CASE(fmod, fmod(a, b), 0.3), CASE(atan2, atan2(a, b)), CASE(equal, a == b), CASE(less, a < b),
          CASE(less_equal, a <= b), CASE(where, a != 0 ? b : c)};
  // clang-format on
#undef CASE
}

Values results_of(Device& device, Function function, const std::vector<Values>& inputs, DType from, DType to) {
  Rig rig(device, from);
  const std::int64_t count = std::ssize(inputs[0]);
  std::vector<TensorId> operands(inputs.size());
  std::ranges::transform(inputs, operands.begin(), [&](const Values& x) { return rig.input(rig.type({count}), x); });
  const TensorId y = rig.result({{count}, to});
  rig.graph().add_node(make_op<Map>(elementwise(count, function, size_of(from) == 8 || from == DType::i32)), operands,
                       {y});
  rig.run();
  return rig.read(y);
}

TEST_SUITE_BEGIN("map");

TEST_CASE("a map of any shape, strides and dtypes is exact") {
  for_each_seed(240, [](Device& device, Random& random) {
    Problem problem;
    Map& map = problem.map;
    map.shape = random_shape(random, random.pick({300, 3000, 3000, 30000}));
    const Placed output = random_access(random, map.shape, true);
    map.output = output.access;
    map.in_doubles = random.between(0, 2) == 0;
    map.combine = random.pick<Combine>({Combine::sum, Combine::sum, Combine::max, Combine::min});
    map.rest = random.coin() ? Map::Rest::zero : static_cast<Map::Rest>(random.between(1, 3));
    const bool is_mixed = random.coin();
    const auto dtype = [&] { return is_mixed ? any_dtype(random) : (map.in_doubles ? DType::f64 : DType::f32); };
    problem.y = {{output.count}, dtype()};
    if (random.between(0, 2) == 0 && map.is_elementwise(problem.y)) {
      map.may_overwrite_first = true;
      problem.add_input(random, output, problem.y.dtype);
    }
    for (std::int64_t more = random.pick({0, 1, 1, 2, 3, 11}); more > 0; --more) {
      const Placed placed = random_access(random, map.shape, true);
      problem.add_input(random, placed, dtype());
    }
    map.positions.resize(random.pick({0, 0, 1, 4}));
    for (ops::Access& access : map.positions) access = random_access(random, map.shape, true).access;
    map.expression = exact_expression(random, map.inputs.size(), map.positions.size());
    const bool in_place = map.works_in_place() && random.between(0, 2) > 0;
    problem.check(device, random, !in_place && map.can_accumulate() && random.coin(), in_place);
  });
}

TEST_CASE("a few outputs can have many terms") {
  for_each_seed(6, [](Device& device, Random& random) {
    for (const Shape& kept : {Shape{1, 1, 1}, Shape{1, 3, 1}, Shape{1, 1, 40}, Shape{1, 3, 40}}) {
      Problem problem;
      problem.y = {kept};
      problem.map = elementwise(1, Function::input, random.coin());
      problem.map.shape = {301, 3, 40};
      problem.map.inputs.clear();
      problem.map.output = ops::dense_access(kept);
      problem.map.combine = random.pick<Combine>({Combine::sum, Combine::sum, Combine::max});
      problem.add_input(random, {ops::dense_access(problem.map.shape), element_count(problem.map.shape)}, DType::f32);
      problem.inputs[0][random.between(0, 36000)] = random.pick<double>({99, 99, std::nan("")});
      problem.check(device, random, problem.map.can_accumulate() && random.coin(), false);
    }
  });
}

TEST_CASE("each function of a map, and its gradient") {
  for_each_seed(3, [](Device& device, Random& random) {
    for (const FunctionCase& each : function_cases()) {
      constexpr std::int64_t kCount = 37;
      OpCase op{math::kFunctionNames.at(static_cast<int>(each.function)),
                {},
                [&](Rig& rig, const std::vector<TensorId>& in) {
                  const TensorType type = rig.type({kCount});
                  // Adding all operands gives each a gradient, even if the function is flat.
                  Map map = elementwise(kCount, each.function, type.dtype == DType::f64);
                  TensorId y = rig.graph().apply(make_op<Map>(map), in, type);
                  for (const TensorId x : in) y = ops::add(rig.graph(), y, x);
                  return y;
                },
                [&](const std::vector<Values>& in) {
                  Values y(kCount);
                  for (std::size_t i = 0; i < y.size(); ++i)
                    y[i] = each.reference(in[0][i], in[1 % in.size()][i], in.back()[i]);
                  for (const Values& x : in) y = add_scaled(y, 1, x);
                  return y;
                }};
      for (int i = 0; i < math::arity_of(each.function); ++i)
        op.operands.push_back({{kCount}, random.values(kCount, each.low, each.high)});
      check_op(device, op, random);
    }
  });
}

TEST_CASE("a map at ties, infinities and NaN") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const double nan = std::nan("");
  for_each_seed_and_dtype(3, [&](Device& device, Random& /*random*/, DType dtype) {
    const auto check = [&](Function function, const std::vector<Values>& inputs, const Values& expected) {
      check_close(math::kFunctionNames.at(static_cast<int>(function)),
                  results_of(device, function, inputs, dtype, dtype), expected, 0);
    };
    const Values a{1, 2, nan, 0, kInf};
    const Values b{1, nan, 3, -1, kInf};
    check(Function::equal, {a, b}, {1, 0, 0, 0, 1});
    check(Function::less, {b, a}, {0, 0, 0, 1, 0});
    check(Function::less_equal, {a, b}, {1, 0, 0, 0, 1});
    check(Function::maximum, {a, b}, {1, nan, nan, 0, kInf});
    check(Function::minimum, {a, b}, {1, nan, nan, -1, kInf});
    check(Function::where, {a, b, a}, {1, nan, 3, 0, kInf});
    check(Function::round, {{0.5, 1.5, -2.5}}, {0, 2, -2});
    check(Function::sign, {{0, -kInf}}, {0, -1});
    check(Function::exp, {{-kInf, -1000, 0, 1000, kInf, nan}}, {0, 0, 1, kInf, kInf, nan});
    check(Function::log, {{0, -1, kInf}}, {-kInf, nan, kInf});
    check(Function::fmod, {{-7, 7, 1}, {3, -3, 0}}, {-1, 1, nan});
    check(Function::pow, {{-2, -2, 0}, {3, 0.5, 0}}, {-8, nan, 1});

    const Values x{-1.75, 0.25, 0, 3e9, -kInf, nan};
    check_close("int32", results_of(device, Function::input, {x}, dtype, DType::i32),
                {-1, 0, 0, 0x1p31 - 1, -0x1p31, -0x1p31}, 0);
    check_close("bool", results_of(device, Function::input, {x}, dtype, DType::u8), {1, 1, 0, 1, 1, 1}, 0);
    check_close("large integers", results_of(device, Function::add, {{0x1p30}, {1}}, DType::i32, DType::i32),
                {0x1p30 + 1}, 0);
  });
}

TEST_CASE("the gradients of maps that broadcast, reduce and overwrite") {
  for_each_seed(60, [](Device& device, Random& random) {
    Map map;
    map.shape = random_shape(random, 400);
    const Placed output = random_access(random, map.shape, true);
    map.output = output.access;
    map.combine = random.pick<Combine>({Combine::sum, Combine::sum, Combine::max, Combine::min});
    map.rest = random.coin() ? Map::Rest::zero : Map::Rest::base;
    ops::ExpressionBuilder builder;
    const Term product = builder.input(0) * builder.input(1);
    // An extreme's gradient looks for the same bits again, which tanh does not promise across vector lanes.
    const bool is_curved = random.coin() && map.combine == Combine::sum;
    map.expression = builder.finish(is_curved ? call(Function::tanh, product) : product - builder.input(0));
    OpCase op{"",
              {},
              [&](Rig& rig, const std::vector<TensorId>& in) {
                const TensorType y = rig.type({output.count});
                map.in_doubles = y.dtype == DType::f64;
                std::vector<TensorId> operands = in;
                const OpPointer normal = normalised(map, operands);
                return rig.graph().apply(normal, operands, y);
              },
              [&](const std::vector<Values>& in) {
                return apply_map(map, {in.end() - 2, in.end()}, map.has_base() ? in[0] : Values(output.count));
              }};
    if (map.has_base()) op.add_operand(random, {output.count});
    for (int input = 0; input < 2; ++input) {
      const Placed placed = random_access(random, map.shape, true);
      map.inputs.push_back(placed.access);
      op.add_operand(random, {placed.count});
    }
    op.description = text_of(map);
    check_op(device, op, random);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
