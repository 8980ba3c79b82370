#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/ops/batch_norm.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/layout.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fold_batch_norms.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"
#include "runtime/passes/zeros.h"
#include "tests/runtime/network.h"
#include "tests/support/devices.h"

namespace tutti::test {
namespace {

using Build = std::function<TensorId(Network&)>;

std::int64_t count_nodes(const Graph& graph, std::string_view name) {
  return std::ranges::count_if(graph.nodes(), [&](const Node& node) { return node.op->name() == name; });
}

const Node& first_node(const Graph& graph, std::string_view name) {
  const auto node = std::ranges::find_if(graph.nodes(), [&](const Node& each) { return each.op->name() == name; });
  return graph.nodes().at(node - graph.nodes().begin());
}

// Moves all parameters at once. The network must have run.
void check_against_differences(Network& network, Random& random) {
  Rig& rig = network.rig();
  Values start;
  Values gradient;
  for (const TensorId id : network.parameters()) {
    std::ranges::copy(rig.read(id), std::back_inserter(start));
    std::ranges::copy(rig.read(rig.gradient(id)), std::back_inserter(gradient));
  }
  const Values direction = random.values(std::ssize(start));
  const auto output_at = [&](double step) {
    const Values moved = add_scaled(start, step, direction);
    std::int64_t end = 0;
    for (const TensorId id : network.parameters()) {
      const std::int64_t begin = std::exchange(end, end + rig.graph().type(id).count());
      rig.write(id, slice(moved, begin, end));
    }
    rig.run();
    return network.output();
  };
  // A shorter step than for one op: of so many ReLUs and maxima, some lie close to their kinks.
  constexpr double kStep = 1e-8;
  const Values above = output_at(kStep);
  const Values below = output_at(-kStep);
  const double change = dot(network.output_gradient(), add_scaled(above, -1, below));
  check_slope("parameters", gradient, direction, change * kDifferenceStep / kStep);
}

// Runs a network with and without fusion, and hands the fused graph to `inspect`.
void check_fusion(int seeds, const Build& build, const std::function<void(const Graph&)>& inspect = {}) {
  for_each_seed_and_dtype(seeds, [&](Device& device, Random& random, DType dtype) {
    Network plain(device, dtype, random);
    Network fused(device, dtype, random);
    plain.finish(build(plain), false);
    fused.finish(build(fused), true);
    plain.rig().run();
    fused.rig().run();
    check_close("output", fused.output(), plain.output(), tolerance_of(dtype));
    for (std::size_t i = 0; i < plain.side_outputs().size(); ++i) {
      check_close("side output", fused.rig().read(fused.side_outputs()[i]), plain.rig().read(plain.side_outputs()[i]),
                  tolerance_of(dtype));
    }
    // As one vector: the gradient of a bias before a norm is nothing but the rounding of larger terms.
    const auto gradients = [](Network& network) {
      Values all;
      for (const TensorId id : network.parameters()) {
        std::ranges::copy(network.rig().read(network.rig().gradient(id)), std::back_inserter(all));
      }
      return all;
    };
    const Values expected = gradients(plain);
    CHECK(std::isfinite(dot(expected, expected)));
    check_close("gradients", gradients(fused), expected, tolerance_of(dtype));
    if (dtype == DType::f64) check_against_differences(fused, random);
    if (inspect) inspect(fused.rig().graph());
  });
}

TEST_SUITE_BEGIN("passes");

TEST_CASE("fusion changes neither outputs nor gradients of random stacks") { check_fusion(48, &Network::random_stack); }

TEST_CASE("fusion changes neither outputs nor gradients of graphs that branch") {
  check_fusion(96, &Network::random_branches);
}

TEST_CASE("a kept tensor is neither fused away nor added to") {
  const auto build = [](Network& n) {
    const TensorId z = n.convolution(n.image(), 5);
    const TensorId y = n.activation(z);
    const TensorId norm = n.batch_norm(n.pool(y));
    const TensorId other = n.activation(n.convolution(n.image(), 5), math::ActivationKind::gelu);
    Graph& graph = n.rig().graph();
    const TensorId weight = n.parameter({5, 5, 1, 1}, Layout::channels_last);
    const TensorId adds =
        ops::transposed_convolution(graph, norm, weight, kNoTensor, {{1, 1}, {1, 1}, {0, 0}, {1, 1}}, {0, 0}, 1);
    for (const TensorId id : {z, y, other}) n.add_side_output(id);
    return n.add(other, adds);
  };
  check_fusion(1, build, [](const Graph& graph) {
    CHECK(count_nodes(graph, "activation") == 2);
    CHECK(first_node(graph, "convolution_input_gradient").accumulates.none());
  });
}

TEST_CASE("a block with a shortcut masks its gradient in the norm, ahead of the shortcut's gradients") {
  const auto build = [](Network& n) {
    const TensorId x = n.convolution(n.image(), 5);
    const TensorId body = n.batch_norm(n.convolution(x, 16));
    return n.activation(n.add(body, n.batch_norm(n.convolution(x, 16))));
  };
  check_fusion(kDeviceVariants, build, [](const Graph& graph) {
    CHECK(count_nodes(graph, "activation_gradient") == 0);
    CHECK(first_node(graph, "batch_norm_gradient").inputs[ops::BatchNormGradient::kY] != kNoTensor);
  });
}

TEST_CASE("norms that share their state keep their order") {
  const auto build = [](Network& n) {
    Rig& rig = n.rig();
    const auto running = [&] { return rig.input(rig.type({5}), Values(5, 1)); };
    const ops::BatchNormState state{n.parameter({5}), n.parameter({5}), running(), running()};
    const TensorId control = rig.control({.samples = rig.graph().shape(n.image())[0]});
    const auto norm = [&] { return ops::batch_norm(rig.graph(), n.convolution(n.image(), 5), state, control, {}); };
    const TensorId first = norm();
    const TensorId second = norm();
    n.add_side_output(state.running_mean);
    return n.activation(n.add(first, second));
  };
  check_fusion(1, build, [](const Graph& graph) {
    CHECK(first_node(graph, "batch_norm").inputs[ops::BatchNorm::kResidual] == kNoTensor);
    CHECK(count_nodes(graph, "activation") == 0);
  });
}

TEST_CASE("a ReLU on either side of a max pool goes into the pool") {
  const auto inspect = [](const Graph& graph) {
    CHECK(first_node(graph, "pool").as<ops::Pool>()->relu);
    CHECK_FALSE(first_node(graph, "convolution").as<ops::Convolution>()->relu);
    CHECK(count_nodes(graph, "activation") == 0);
    CHECK(count_nodes(graph, "activation_gradient") == 0);
  };
  check_fusion(
      3, [](Network& n) { return n.pool(n.activation(n.convolution(n.image(), 17))); }, inspect);
  check_fusion(
      3, [](Network& n) { return n.activation(n.pool(n.convolution(n.image(), 17))); }, inspect);
}

TEST_CASE("a ReLU goes into the convolution, linear layer or batch norm before it") {
  const auto build = [](Network& n) {
    const TensorId pooled = n.pool(n.activation(n.convolution(n.image(), 16)), ops::PoolKind::average);
    return n.activation(n.linear(n.flatten(n.activation(n.batch_norm(pooled))), 5));
  };
  check_fusion(3, build, [](const Graph& graph) {
    CHECK(count_nodes(graph, "activation") == 0);
    CHECK_FALSE(first_node(graph, "pool").as<ops::Pool>()->relu);
  });
}

TEST_CASE("the products on both sides of a ReLU know of its zeros, and no others do") {
  for (const auto kind : {math::ActivationKind::relu, math::ActivationKind::tanh}) {
    check_fusion(
        3,
        [&](Network& net) {
          const TensorId wide = net.linear(net.linear(net.flatten(net.image()), 260), 70);
          return net.linear(net.activation(wide, kind), 257);
        },
        [&](const Graph& graph) {
          const auto rectified = [&](std::string_view name) {
            return std::ranges::count_if(graph.nodes(), [&](const Node& node) {
              return node.op->name() == name && is_rectified(graph, node.inputs[0]);
            });
          };
          for (const char* name : {"linear", "linear_input_gradient", "linear_weight_gradient"}) {
            CHECK(rectified(name) == (kind == math::ActivationKind::relu ? 1 : 0));
          }
        });
  }
}

TEST_CASE("a ReLU stays apart if its input has another reader") {
  const auto build = [](Network& n) {
    const TensorId x = n.convolution(n.image(), 5);
    return n.add(x, n.activation(x));
  };
  check_fusion(1, build, [](const Graph& graph) { CHECK(count_nodes(graph, "activation") == 1); });
}

TEST_CASE("a residual block ends in one batch norm, and its input gradient is added in place") {
  const auto build = [](Network& n) {
    const TensorId x = n.convolution(n.image(), 16);
    return n.activation(n.add(x, n.batch_norm(n.convolution(x, 16))));
  };
  check_fusion(kDeviceVariants, build, [](const Graph& graph) {
    const Node& norm = first_node(graph, "batch_norm");
    CHECK(norm.as<ops::BatchNorm>()->relu);
    CHECK(norm.inputs[ops::BatchNorm::kResidual] != kNoTensor);
    CHECK(first_node(graph, "convolution_input_gradient").accumulates.test(0));
    const auto adds = [](const Node& node) { return node.op->name() == "sum" && node.inputs.size() > 1; };
    CHECK(std::ranges::none_of(graph.nodes(), adds));
  });
}

TEST_CASE("a gradient is not added to in place while its own kernel reads it") {
  const auto build = [](Network& n) {
    const TensorId x = n.linear(n.flatten(n.image()), 9);
    return n.add(x, n.linear(x, 9));
  };
  check_fusion(1, build,
               [](const Graph& graph) { CHECK(first_node(graph, "linear_input_gradient").accumulates.none()); });
}

TEST_CASE("a parameter used several times gets the sum of its gradients") {
  check_fusion(kDeviceVariants, [](Network& n) {
    Graph& graph = n.rig().graph();
    const TensorId x = n.linear(n.flatten(n.image()), 12);
    const TensorId tied = n.parameter({12, 12});
    const TensorId bias = n.parameter({12});
    const TensorId twice = ops::linear(graph, n.activation(ops::linear(graph, x, tied, bias)), tied, bias);
    return n.add(n.add(twice, n.activation(tied)), ops::reshape(graph, tied, {12, 12}));
  });
}

TEST_CASE("no gradient is computed for the data") {
  const auto build = [](Network& n) { return n.convolution(n.convolution(n.pool(n.image()), 5), 5); };
  check_fusion(1, build, [](const Graph& graph) {
    CHECK(count_nodes(graph, "convolution_weight_gradient") == 2);
    CHECK(count_nodes(graph, "convolution_input_gradient") == 1);
    CHECK(count_nodes(graph, "pool_gradient") == 0);
    CHECK(count_nodes(graph, "relayout") == 1);
  });
}

TEST_CASE("a second run overwrites the gradients with the same bits, or with `accumulate` adds to them") {
  for_each_seed_and_dtype(kDeviceVariants, [](Device& device, Random& random, DType dtype) {
    for (const bool accumulate : {false, true}) {
      Network network(device, dtype, random);
      network.finish(network.random_stack(), true, accumulate);
      Rig& rig = network.rig();
      for (const TensorId id : network.parameters()) rig.write(rig.gradient(id), Values(rig.graph().type(id).count()));
      rig.run();
      std::vector<Values> first;
      for (const TensorId id : network.parameters()) first.push_back(rig.read(rig.gradient(id)));
      rig.run();
      for (std::size_t i = 0; i < first.size(); ++i) {
        check_close("gradient", rig.read(rig.gradient(network.parameters()[i])), scaled(first[i], accumulate ? 2 : 1),
                    accumulate ? tolerance_of(dtype) : 0);
      }
    }
  });
}

TEST_CASE("a fused graph is not differentiated") {
  Graph graph;
  const TensorId x = graph.add_tensor({{2, 2}}, {Region::exchange});
  const TensorId weight = graph.add_parameter({{2, 2}}, {Region::parameters}, {Region::gradients});
  const TensorId y = ops::activation(graph, ops::linear(graph, x, weight, kNoTensor), math::ActivationKind::relu);
  fuse(graph, {.kept = {y}});
  CHECK_THROWS_WITH(differentiate(graph, y, x, false), doctest::Contains("linear is already fused"));
}

TEST_CASE("a batch norm is folded only into a product that nothing else needs") {
  for (const bool is_output : {false, true}) {
    Graph graph;
    const auto fixed = [&](const TensorType& type) { return graph.add_tensor(type, {Region::parameters}); };
    const TensorId product = ops::linear(graph, fixed({{4, 3}}), fixed({{2, 3}}), kNoTensor);
    ops::BatchNorm op;
    op.training = false;
    const TensorType channels{{2}};
    const ops::BatchNormState state{fixed(channels), fixed(channels), fixed(channels), fixed(channels)};
    const TensorId y = ops::batch_norm(graph, product, state, fixed(ops::StepControl::type()), op);
    CHECK(fold_batch_norms(graph, {y, is_output ? product : kNoTensor}).size() == (is_output ? 0 : 1));
    CHECK(count_nodes(graph, "batch_norm") == (is_output ? 1 : 0));
    verify(graph);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
