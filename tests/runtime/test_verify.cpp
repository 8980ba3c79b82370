#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/graph/print.h"
#include "runtime/ops/batch_norm.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/control.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/loss.h"
#include "runtime/ops/pooling.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"

namespace tutti::test {
namespace {

using doctest::Contains;

// One step of dropout(relu(linear(x))) on a rank among several.
struct SmallStep {
  enum NodeIndex : std::uint8_t { kLinear, kDropout, kDropoutGradient, kReluGradient, kWeightGradient, kAllReduce };

  Graph graph;
  TensorId control = graph.add_tensor(ops::StepControl::type(), {Region::exchange, 0});
  TensorId x = graph.add_tensor({{4, 3}}, {Region::exchange, 64});
  TensorId dy = graph.add_tensor({{4, 2}}, {Region::exchange, 128});
  TensorId weight = graph.add_parameter({{2, 3}}, {Region::parameters}, {Region::gradients});

  SmallStep() {
    graph.enter_layer("head");
    const TensorId y = ops::activation(graph, ops::linear(graph, x, weight, kNoTensor), math::ActivationKind::relu);
    graph.enter_layer("noise");
    differentiate(graph, ops::dropout(graph, y, control, 0.5, 0), dy, true);
    fuse(graph);
    graph.enter_layer("");
    graph.add_node(make_op<ops::AllReduce>(), {}, {graph.tensor(weight).gradient});
    verify(graph);
  }

  Node& node(NodeIndex index) { return graph.nodes()[index]; }

  void check_refused(const char* reason) const { CHECK_THROWS_WITH(verify(graph), Contains(reason)); }
};

TEST_SUITE_BEGIN("verify and print");

TEST_CASE_FIXTURE(SmallStep, "a graph prints one line a node") {
  CHECK(to_string(graph) ==
        "0  %6 fp32[4, 2] = linear{relu}(%1@exchange+64, %4@parameters+0, _)  # layer head\n"
        "1  %7 fp32[4, 2] = dropout{rate 0.5}(%6, %0@exchange+0)  # layer noise, random\n"
        "2  %8 fp32[4, 2] = dropout{rate 0.5}(%2@exchange+128, %0@exchange+0)  # layer noise, backward, random\n"
        "3  %9 fp32[4, 2] = activation_gradient{relu}(%8, %6)  # layer head, backward\n"
        "4  +%3@gradients+0 fp32[2, 3], _ = linear_weight_gradient(%9, %1@exchange+64)  # layer head, backward\n"
        "5  %3@gradients+0 fp32[2, 3] = all_reduce()  # collective\n");
}

TEST_CASE_FIXTURE(SmallStep, "an error gives the node, its layer and its shapes, and is not the input's fault") {
  node(kLinear).inputs[0] = graph.add_tensor({{4, 5}}, {Region::exchange});
  CHECK_THROWS_WITH(verify(graph),
                    "the graph is broken at node 0: input 1 is fp32[2, 3], but must be fp32[2, 5]\n"
                    "  %6 fp32[4, 2] = linear{relu}(%10@exchange+0, %4@parameters+0, _)  # layer head\n"
                    "  with inputs (fp32[4, 5], fp32[2, 3], _)");
  node(kLinear) = {make_op<ops::Sum>(), {x, dy}, node(kLinear).outputs, "", {}};
  try {
    verify(graph);
    FAIL("a sum of unequal shapes has passed");
  } catch (const std::runtime_error& error) {
    CHECK(dynamic_cast<const InputError*>(&error) == nullptr);
  }
}

TEST_CASE_FIXTURE(SmallStep, "operands must be what the op infers") {
  SUBCASE("too few") {
    node(kLinear).inputs.pop_back();
    check_refused("it has 2 inputs, but must have 3");
  }
  SUBCASE("one that decides the others is absent") {
    node(kLinear).inputs[1] = kNoTensor;
    check_refused("input 1 is absent");
  }
  SUBCASE("another is absent") {
    node(kDropout).inputs[1] = kNoTensor;
    check_refused("input 1 is absent, but must be uint8");
  }
  SUBCASE("too few axes") {
    node(kLinear).inputs[1] = graph.add_tensor({{6}}, {Region::parameters});
    check_refused("input 1 is fp32[6], but must have at least 2 axes");
  }
  SUBCASE("another dtype") {
    node(kDropout).outputs[0] = graph.add_tensor({{4, 2}, DType::bf16});
    check_refused("output 0 is bf16[4, 2], but must be fp32[4, 2]");
  }
  SUBCASE("another layout") {
    const TensorId image = graph.add_tensor({{1, 2, 4}}, {Region::exchange});
    graph.add_node(make_op<ops::Pool>(ops::PoolKind::average, ops::Window{{2}, {2}, {0}, {1}}), {image});
    check_refused("input 0 is fp32[1, 2, 4], but must be fp32[1, 2, 4] channels_last");
  }
  SUBCASE("no such tensor") {
    node(kDropout).inputs[0] = 99;
    check_refused("node 1 (dropout, layer noise): there is no tensor 99");
  }
}

TEST_CASE_FIXTURE(SmallStep, "a tensor in the arena is written before it is read") {
  SUBCASE("as an input") {
    std::swap(node(kLinear), node(kDropout));
    check_refused("node 0: it reads %6 before any node writes it");
  }
  SUBCASE("by a collective") {
    node(kAllReduce).outputs[0] = graph.add_tensor({{3}});
    check_refused("node 5: it reads %10 before");
  }
  SUBCASE("by a kernel that adds to it") {
    node(kWeightGradient).outputs[0] = graph.add_tensor({{2, 3}});
    check_refused("node 4: it reads %10 before");
  }
}

TEST_CASE_FIXTURE(SmallStep, "only legal writes pass") {
  SUBCASE("a kernel that cannot add") {
    node(kDropout).accumulates[0] = true;
    check_refused("its kernel cannot add to output 0");
  }
  SUBCASE("a gradient that is lost") {
    node(kAllReduce) = node(kWeightGradient);
    node(kAllReduce).accumulates.reset();
    check_refused("node 5: it overwrites %3 before any node has read it");
  }
  SUBCASE("an input that is overwritten under a view") {
    const TensorId square = graph.add_tensor({{2, 2}}, {Region::parameters});
    const TensorId y = node(kLinear).outputs[0];
    const TensorId view = ops::reshape(graph, y, {4, 2});
    graph.add_node(make_op<ops::Activation>(math::ActivationKind::tanh), {view}, {y});
    verify(graph);
    graph.add_node(make_op<ops::Linear>(), {view, square, kNoTensor}, {y});
    check_refused("it writes %6 while it reads it as input 0");
  }
  SUBCASE("a frozen tensor") {
    node(kWeightGradient).outputs[0] = graph.add_tensor({{2, 3}}, {Region::frozen});
    check_refused("which is frozen");
  }
}

TEST_CASE_FIXTURE(SmallStep, "a view has its input's values and no memory of its own") {
  SUBCASE("more values") {
    ops::reshape(graph, x, {4, 4});
    check_refused("input 0 is fp32[4, 3], but must hold the values of fp32[4, 4]");
  }
  SUBCASE("a place") {
    graph.add_node(make_op<ops::View>(), {x}, {graph.add_tensor({{12}}, {Region::exchange})});
    check_refused("cannot be a view");
  }
}

TEST_CASE_FIXTURE(SmallStep, "effects restrict where a node and its outputs lie") {
  SUBCASE("a collective on the side queue") {
    node(kAllReduce).is_aside = true;
    check_refused("cannot run on the side queue");
  }
  SUBCASE("state in the arena") {
    const TensorId weights = graph.add_tensor({{3}}, {Region::parameters});
    const auto copy = [&] { return graph.apply(make_op<ops::Sum>(), {weights}); };
    ops::batch_norm(graph, x, {weights, weights, copy(), copy()}, control, {});
    check_refused("its state lies in the arena");
  }
}

TEST_CASE("a step with two losses on a shared trunk is sound after each pass") {
  Graph graph;
  const auto fixed = [&](const TensorType& type) { return graph.add_tensor(type, {Region::exchange}); };
  const auto linear = [&](TensorId x, std::int64_t units) {
    const TensorId weight =
        graph.add_parameter({{units, graph.shape(x)[1]}}, {Region::parameters}, {Region::gradients});
    return ops::linear(graph, x, weight, kNoTensor);
  };
  const TensorId control = fixed(ops::StepControl::type());
  const TensorId trunk = ops::activation(graph, linear(fixed({{4, 3}}), 8), math::ActivationKind::relu);
  std::vector inputs{control};
  for (const ops::LossKind kind : {ops::LossKind::cross_entropy, ops::LossKind::mse}) {
    const TensorId output = ops::multiply(graph, linear(trunk, 5), linear(trunk, 5));
    ops::LossSettings settings;
    settings.kind = kind;
    const TensorId target = fixed(ops::target_type(graph.type(output), kind));
    const std::vector operands{output, target, control, kNoTensor, fixed({{4}})};
    inputs.push_back(graph.add_node(make_op<ops::Loss>(settings, 5, 1), operands).outputs[ops::Loss::kTotals]);
  }
  const TensorId denominators = graph.apply(make_op<ops::LossDenominators>(), inputs);
  CHECK(graph.shape(denominators) == Shape{3});
  inputs.insert(inputs.begin() + 1, denominators);
  const std::vector<ops::WeightedLossSum::Term> terms{{1, 1}, {0.5, 1}};
  const TensorId loss = graph.apply(make_op<ops::WeightedLossSum>(terms), inputs);
  verify(graph);
  differentiate(graph, loss, kUnitGradient, false);
  verify(graph);
  fuse(graph, {.is_host = false, .kept = {loss}});
  verify(graph);
  const auto count = [&](const auto& matches) { return std::ranges::count_if(graph.nodes(), matches); };
  CHECK(count([](const Node& node) { return node.as<ops::LinearWeightGradient>(); }) == 5);
  CHECK(count([](const Node& node) { return node.as<ops::LinearInputGradient>() != nullptr && node.accumulates[0]; }) ==
        3);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
