#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/range.h"
#include "runtime/ops/layer_norm.h"
#include "runtime/ops/softmax.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse_maps.h"
#include "tests/runtime/map_cases.h"
#include "tests/support/devices.h"
#include "tests/support/op_case.h"

namespace tutti::test {
namespace {

using math::Combine;
using math::Function;
using ops::Access;
using ops::dense_access;

// A tensor in the graph, and the values that it should have.
struct Known {
  ops::Strided at;
  Values values;

  [[nodiscard]] const Shape& shape() const { return at.shape; }

  [[nodiscard]] Values taken(const Shape& shape, const Access& access) const {
    Values picked;
    for (const std::int64_t place : places_of(shape, access)) picked.push_back(values.at(place));
    return picked;
  }

  // With a shape that has as many axes.
  [[nodiscard]] Values broadcast_to(const Shape& larger) const { return taken(larger, dense_access(shape())); }
};

// Random steps, each on earlier results. They depend on `random` and the shapes, and not on the values.
class Chain {
 public:
  Chain(Graph& graph, Random random, const std::vector<TensorId>& inputs, const std::vector<Values>& values)
      : builder_(graph), random_(random), dtype_(graph.type(inputs[0]).dtype) {
    for (std::size_t i = 0; i < inputs.size(); ++i) known_.push_back({builder_.whole(inputs[i]), values[i]});
    constexpr std::array kSteps{&Chain::unary, &Chain::unary,   &Chain::binary,  &Chain::binary,   &Chain::binary,
                                &Chain::view,  &Chain::reshape, &Chain::reduce,  &Chain::masked,   &Chain::stepped,
                                &Chain::pad,   &Chain::concat,  &Chain::softmax, &Chain::overwrite};
    for (std::int64_t left = random_.between(2, 14); left > 0; --left) {
      const Known x = random_.between(0, 3) > 0 ? known_.back() : any();
      Known y = (this->*kSteps.at(random_.between(0, kSteps.size() - 1)))(x);
      if (y.values.size() <= 300) known_.push_back(std::move(y));  // else it stays in the graph, unread
    }
    // With the inputs among the parts, each has a gradient.
    std::vector<Known> parts{known_.back(), any()};
    parts.insert(parts.end(), known_.begin(), known_.begin() + std::ssize(inputs));
    std::vector<ops::Strided> flat;
    for (const Known& part : parts) {
      flat.push_back(builder_.reshape(part.at, {std::ssize(part.values)}));
      expected.insert(expected.end(), part.values.begin(), part.values.end());
    }
    output = builder_.dense(builder_.concat(flat, 0, dtype_), dtype_);
  }

  TensorId output = kNoTensor;
  Values expected;

 private:
  Known any() { return known_[random_.between(0, std::ssize(known_) - 1)]; }
  std::size_t any_axis() { return random_.between(0, 2); }

  // An earlier result that broadcasts to x.
  Known partner_of(const Known& x) {
    for (int attempt = 0; attempt < 5; ++attempt) {
      Known other = any();
      if (std::ranges::equal(other.shape(), x.shape(), [](auto own, auto whole) { return own == 1 || own == whole; }))
        return other;
    }
    return reduce(x);
  }

  Known call(Function function, const std::vector<Known>& operands, DType dtype) {
    const Shape& shape = operands[0].shape();
    std::vector<ops::Strided> at;
    std::vector<Values> in;
    for (const Known& operand : operands) {
      at.push_back(operand.at);
      in.push_back(operand.broadcast_to(shape));
    }
    Values y(in[0].size());
    for (std::size_t i = 0; i < y.size(); ++i)
      y[i] = math::evaluate(function, in[0][i], in[1 % in.size()][i], in.back()[i]);
    return {builder_.apply(function, shape, at, dtype), is_float(dtype) ? y : as_stored(y, dtype)};
  }

  Known full(double value, DType dtype) { return {builder_.full({1, 1, 1}, value, dtype), {value}}; }

  Known unary(const Known& x) {
    using enum Function;
    return call(random_.pick<Function>({negate, relu, tanh, sigmoid, gelu, atan}), {x}, dtype_);
  }

  Known binary(const Known& x) {
    using enum Function;
    const Known other = random_.between(0, 4) == 0 ? full(0.75, dtype_) : partner_of(x);
    return call(random_.pick<Function>({add, subtract, multiply, maximum}), {x, other}, dtype_);
  }

  // By the values, or by their positions.
  Known masked(const Known& x) {
    const Access places{{1, -2, 1}, random_.between(-1, 1)};
    const Shape numbers = places_of(x.shape(), places);
    const Known position{builder_.iota(x.shape(), places, DType::i32), {numbers.begin(), numbers.end()}};
    const Known mask = call(Function::less, {random_.coin() ? x : position, full(0.21875, dtype_)}, DType::u8);
    return call(Function::where, {mask, x, partner_of(x)}, dtype_);
  }

  // Through integers or truth values, whose rounding must survive fusion.
  Known stepped(const Known& x) {
    const DType dtype = random_.coin() ? DType::i32 : DType::u8;
    Known steps = call(Function::multiply, {x, full(2.59375, dtype_)}, DType::i32);
    steps = call(Function::divide, {steps, full(2, DType::i32)}, dtype);
    return call(Function::multiply, {x, call(Function::atan, {steps}, dtype_)}, dtype_);
  }

  // Slices each axis, in either direction.
  std::pair<Shape, Access> part_of(Shape shape) {
    Access access = dense_access(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t step = random_.pick({1, 1, 1, 2, -1});
      const std::int64_t skipped = random_.between(0, 3) == 0 ? shape[axis] / 2 : 0;
      access.offset += access.strides[axis] * (step < 0 ? shape[axis] - 1 - skipped : skipped);
      access.strides[axis] *= step;
      shape[axis] = ceil_div(shape[axis] - skipped, std::abs(step));
    }
    return {shape, access};
  }

  Known viewed(const Known& x, const Shape& shape, const Access& access) {
    return {builder_.view(x.at, shape, access), x.taken(shape, access)};
  }

  Known view(const Known& x) {
    auto [shape, access] = part_of(x.shape());
    if (const std::size_t axis = any_axis(); shape[axis] == 1) shape[axis] = 3, access.strides[axis] = 0;
    const ops::Strided turned = ops::Strided{kNoTensor, shape, access}.permuted(random_order(random_, 3));
    return viewed(x, turned.shape, turned.access);
  }

  // Or sliding windows, whose places repeat.
  Known reshape(const Known& x) {
    std::int64_t left = std::ssize(x.values);
    if (left > 3 && random_.between(0, 3) == 0) return viewed(x, {1, (left - 1) / 2, 3}, {{0, 2, 1}});
    Shape shape;
    for (int axis = 0; axis < 2; ++axis) {
      shape.push_back(std::gcd(left, random_.pick({1, 2, 3, 4, 6})));
      left /= shape.back();
    }
    shape.insert(shape.begin() + random_.between(0, 2), left);
    return viewed(x, shape, dense_access(shape));
  }

  static Values reduced(const Known& x, Combine combine, const Shape& shape) {
    Values y(element_count(shape), identity_of(combine));
    const Shape places = places_of(x.shape(), dense_access(shape));
    for (std::size_t i = 0; i < places.size(); ++i) y[places[i]] = joined(combine, y[places[i]], x.values[i]);
    return y;
  }

  Known reduce(const Known& x) {
    Shape shape = x.shape();
    shape[any_axis()] = 1;
    shape[any_axis()] = 1;
    const auto combine = random_.pick<Combine>({Combine::sum, Combine::sum, Combine::max, Combine::min});
    return {builder_.reduce(combine, x.at, shape, dtype_), reduced(x, combine, shape)};
  }

  Known softmax(const Known& x) {
    const std::size_t axis = any_axis();
    Shape shape = x.shape();
    shape[axis] = 1;
    Known y{ops::softmax(builder_, x.at, axis, random_.coin()), x.values};
    for (double& value : y.values) value = std::exp(value);
    const Values sums = Known{{kNoTensor, shape, {}}, reduced(y, Combine::sum, shape)}.broadcast_to(x.shape());
    std::ranges::transform(y.values, sums, y.values.begin(), std::divides{});
    return y;
  }

  static void put(Values& whole, const Known& part, const Access& access) {
    const Shape places = places_of(part.shape(), access);
    for (std::size_t i = 0; i < places.size(); ++i) whole.at(places[i]) = part.values[i];
  }

  Known pad(const Known& x) {
    const std::size_t axis = any_axis();
    Shape shape = x.shape();
    Shape before(3);
    before[axis] = random_.between(0, 2);
    shape[axis] += 2;
    Known y{builder_.pad(x.at, shape, before), Values(element_count(shape))};
    const Shape strides = dense_access(shape).strides;
    put(y.values, x, {strides, before[axis] * strides[axis]});
    return y;
  }

  Known concat(const Known& x) {
    const Known other = binary(x);
    const std::size_t axis = any_axis();
    Shape shape = x.shape();
    shape[axis] *= 2;
    Known y{builder_.concat({x.at, other.at}, axis, dtype_), Values(element_count(shape))};
    const Shape strides = dense_access(shape).strides;
    put(y.values, x, {strides, 0});
    put(y.values, other, {strides, x.shape()[axis] * strides[axis]});
    return y;
  }

  Known overwrite(const Known& x) {
    const auto [shape, access] = part_of(x.shape());
    const Known part = unary(viewed(x, shape, access));
    Known y{builder_.overwrite(x.at, part.at, access), x.values};
    put(y.values, part, access);
    return y;
  }

  ops::StridedBuilder builder_;
  Random random_;
  DType dtype_;
  std::vector<Known> known_;  // all have three axes
};

TEST_SUITE_BEGIN("fuse maps");

TEST_CASE("fusion keeps the results and the gradients of random chains of maps") {
  const auto check_chain = [](Device& device, Random& random) {
    const Shape shape{random.pick({1, 2, 3}), random.pick({2, 4, 5}), random.pick({1, 3, 6})};
    const bool fuses_twice = random.between(0, 2) > 0;
    const Random steps(random.between(0, 1 << 30));
    OpCase op{fmt::format("from {}, fused twice {}", to_string(shape), fuses_twice), {}, {}, {}, "softmax"};
    op.add_operand(random, {1, shape[1], 1});
    op.add_operand(random, shape, Layout::channels_last);
    op.add_operand(random, shape);
    const std::vector values{op.operands[0].values, op.operands[1].values, op.operands[2].values};
    op.build = [&](Rig& rig, const std::vector<TensorId>& inputs) {
      const TensorId y = Chain(rig.graph(), steps, inputs, values).output;
      if (fuses_twice) fuse_maps(rig.graph(), std::array{y}, MapFusion::before_differentiation);
      return y;
    };
    op.reference = [&](const std::vector<Values>& moved) {
      Graph graph;
      std::vector<TensorId> inputs;
      inputs.reserve(op.operands.size());
      for (const OpCase::Operand& x : op.operands) inputs.push_back(graph.add_tensor({x.shape, DType::f64}));
      return Chain(graph, steps, inputs, moved).expected;
    };
    check_op(device, op, random);
  };
  for_each_cpu_seed(120, check_chain);
  for_each_seed(4, check_chain);  // a GPU compiles some fifty kernels for each
}

TEST_CASE("a chain through a transpose and into a sum becomes one node, unless its middle is kept") {
  for (const bool keeps_middle : {false, true}) {
    Graph graph;
    ops::StridedBuilder builder(graph);
    const ops::Strided x = builder.whole(graph.add_tensor({{4, 6}}, {Region::exchange}));
    const ops::Strided middle = builder.apply(Function::exp, x.shape, {x}, DType::f32).permuted({1, 0});
    const ops::Strided scaled =
        builder.apply(Function::multiply, middle.shape, {middle, builder.full({}, 2, DType::f32)}, DType::f32);
    const TensorId y = builder.reduce(Combine::sum, scaled, {6, 1}, DType::f32).tensor;
    fuse_maps(graph, std::array{y, keeps_middle ? middle.tensor : y}, MapFusion::final);
    CHECK(graph.nodes().size() == (keeps_middle ? 2 : 1));
  }
}

TEST_CASE("a layer norm in fp32 that takes in the cast after it gives the same results") {
  for_each_seed(4, [](Device& device, const Random& seeded) {
    const auto results = [&](bool fuses) {
      Random random = seeded;
      const Shape shape{random.pick({3, 70}), random.pick({7, 72})};
      const auto narrow = random.pick<DType>({DType::bf16, DType::f16});
      Rig rig(device, DType::f32);
      Graph& graph = rig.graph();
      ops::StridedBuilder builder(graph);
      const TensorId x = rig.parameter({shape}, random.values(element_count(shape)));
      const TensorId weight = rig.parameter({{shape[1]}}, random.values(shape[1]));
      const TensorId wide = ops::layer_norm(graph, rig.copy_to_arena(x), weight, kNoTensor, 1e-5);
      const TensorId y = builder.dense(builder.whole(wide), narrow);
      if (fuses) fuse_maps(graph, std::array{y}, MapFusion::before_differentiation);
      CHECK(std::ranges::none_of(graph.nodes(), &Node::as<ops::Map>) == fuses);
      const TensorId kept = rig.keep(y);
      differentiate(graph, y, rig.input(graph.type(y), rounded_to_bf16(random.values(element_count(shape)))), false);
      rig.run();
      return std::array{rig.read(kept), rig.read(rig.gradient(x)), rig.read(rig.gradient(weight))};
    };
    const auto [y, dx, dweight] = results(true);
    const auto expected = results(false);
    check_close("y", y, expected[0], tolerance_of(DType::bf16));
    check_close("dx", dx, expected[1], tolerance_of(DType::f32));
    check_close("dweight", dweight, expected[2], tolerance_of(DType::f32));
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
