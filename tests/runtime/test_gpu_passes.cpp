#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>

#include "runtime/ops/cast.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/loss.h"
#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/pad_classes.h"
#include "runtime/passes/side_queue.h"
#include "runtime/passes/verify.h"
#include "tests/support/devices.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

constexpr std::int64_t kRows = 48;

struct Outcome {
  double loss = 0;
  Values gradients;
  std::vector<std::string> ops;  // with a star if they are aside
};

// A transformer's feed-forward block and its head, with a gradient that is added to an earlier one if `accumulate`.
Outcome train_block(Device& device, DType dtype, Random random, bool with_passes) {
  const std::int64_t width = random.pick({16, 40});
  const std::int64_t classes = random.pick({10, 1031});
  const bool has_bias = random.coin();
  const bool accumulate = random.coin();
  Rig rig(device, master_dtype(dtype));
  Graph& graph = rig.graph();
  std::vector<TensorId> parameters;
  const auto parameter = [&](const Shape& shape) {
    parameters.push_back(
        rig.parameter(rig.type(shape), rounded_to_bf16(random.values(element_count(shape), -0.3, 0.3))));
    rig.write(rig.gradient(parameters.back()), Values(element_count(shape), 0.01));
    return ops::cast(graph, parameters.back(), dtype);
  };
  const auto linear = [&](TensorId x, std::int64_t units) {
    const TensorId weight = parameter({units, graph.shape(x)[1]});
    return ops::linear(graph, x, weight, has_bias ? parameter({units}) : kNoTensor);
  };
  const TensorId x = parameter({kRows, width});
  const TensorId hidden = ops::activation(graph, linear(x, 4 * width), math::ActivationKind::tanh_gelu);
  TensorId logits = linear(ops::add(graph, linear(hidden, width), x), classes);
  if (with_passes) logits = pad_classes(graph, logits);
  verify(graph);
  Values labels(kRows);
  for (double& label : labels) label = double(random.between(0, classes - 1));
  const ops::LossOperands operands{logits, rig.input({{kRows}, DType::i32}, labels), rig.control({.samples = kRows}),
                                   rig.result(ops::LossTotals::type())};
  differentiate(graph, logits, ops::loss(graph, operands, {{}, classes, kRows}, true), accumulate);
  verify(graph);
  if (with_passes) {
    fuse(graph, {.is_host = false});
    verify(graph);
    if (device.traits().overlaps_kernels) set_nodes_aside(graph);
  }
  rig.run();

  Outcome outcome{rig.read(operands.totals)[0], {}, {}};
  for (const TensorId id : parameters) {
    std::ranges::copy(scaled(rig.read(rig.gradient(id)), kRows / 8.0), std::back_inserter(outcome.gradients));
  }
  if (with_passes) set_nodes_aside(graph);
  verify(graph);
  for (const Node& node : graph.nodes())
    outcome.ops.push_back(fmt::format("{}{}", node.op->name(), node.is_aside ? "*" : ""));
  return outcome;
}

TEST_SUITE_BEGIN("passes");

TEST_CASE("padded classes, fp32 gradients, epilogues and the side queue change a step only by rounding") {
  for_each_seed(8, [](Device& device, const Random& random) {
    const Outcome exact = train_block(device, DType::f64, random, false);
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      INFO(std::string(to_string(dtype)));
      const Outcome got = train_block(device, dtype, random, true);
      check_close("loss", {got.loss}, {exact.loss}, tolerance_of(dtype) / 8);
      check_close("gradients", got.gradients, exact.gradients, tolerance_of(dtype));
      const auto count = [&](const char* op) { return std::ranges::count(got.ops, op); };
      CHECK(count("linear+sum") == 1);
      CHECK(count("linear+activation") == (is_half(dtype) ? 1 : 0));
      CHECK(count("linear_input_gradient+activation_gradient") == (is_half(dtype) ? 1 : 0));
      CHECK(count("linear_weight_gradient*") == 3);
      CHECK(count("cast") == 0);
    }
  });
}

TEST_CASE("logits that have a reader are not padded") {
  for (const bool is_read : {false, true}) {
    Graph graph;
    const auto narrow = [&](const Shape& shape) {
      return ops::cast(graph, graph.add_tensor({shape}, {Region::exchange}), DType::bf16);
    };
    const TensorId logits = ops::linear(graph, narrow({4, 16}), narrow({10, 16}), kNoTensor);
    if (is_read) ops::activation(graph, logits, math::ActivationKind::tanh);
    CHECK(graph.shape(pad_classes(graph, logits)) == Shape{4, is_read ? 10 : 16});
    verify(graph);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
