#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "runtime/base/error.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/cuda/versions.h"
#include "runtime/ops/cast.h"
#include "runtime/ops/collectives.h"
#include "runtime/ops/convolution.h"
#include "runtime/ops/linear.h"
#include "runtime/passes/differentiate.h"
#include "tests/cuda/stand_in/modules.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

using doctest::Contains;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

std::unique_ptr<Device> open(const GpuOptions& options = {}, const GpuAssignment& assignment = {}) {
  static SoloCommunicator communicator;
  return stand_in_module().open(communicator, assignment, options);
}

void list_gpus() { static_cast<void>(stand_in_module().visible_gpus()); }

TensorId convolution_of_one_value(Graph& graph, TensorId x, TensorId weight, TensorId bias) {
  return ops::convolution(graph, x, weight, bias, {{1}, {1}, {0}, {1}}, 1);
}

// y, dx, dweight and dbias of y = 2 x + 1 for a dy of 3, computed in `dtype`.
Values affine_map(Device& device, bool as_convolution, DType dtype, double x) {
  Rig rig(device, DType::f32);
  Graph& graph = rig.graph();
  const TensorType type = as_convolution ? rig.type({1, 1, 1}, Layout::channels_last) : rig.type({1, 1});
  const std::array operands{rig.parameter(type, {x}), rig.parameter(type, {2}), rig.parameter(rig.type({1}), {1})};
  const auto narrow = [&](int index) { return ops::cast(graph, operands.at(index), dtype); };
  const auto build = as_convolution ? convolution_of_one_value : ops::linear;
  const TensorId y = ops::cast(graph, build(graph, narrow(0), narrow(1), narrow(2)), DType::f32);
  const TensorId kept = rig.keep(y);
  differentiate(graph, y, rig.input(type, {3}), false);
  rig.run();
  Values results = rig.read(kept);
  for (const TensorId operand : operands) results.push_back(rig.read(rig.gradient(operand))[0]);
  return results;
}

TEST_SUITE_BEGIN("cuda module");

TEST_CASE("GPUs are listed with distinct ids") {
  const ScopedVariable two("TUTTI_STAND_IN_GPUS", "2");
  const std::vector<GpuInfo> gpus = stand_in_module().visible_gpus();
  REQUIRE(gpus.size() == 2);
  CHECK(gpus[1].name == "host stand-in");
  CHECK(gpus[1].total_bytes == 1024 * kMiB);
  CHECK(gpus[0].uuid != gpus[1].uuid);
  CHECK_THROWS_WITH_AS(open({}, {.index = 2}), Contains("cannot use GPU 2"), JobError);
}

TEST_CASE("a missing GPU is explained") {
  const ScopedVariable none("TUTTI_STAND_IN_GPUS", "0");
  CHECK_THROWS_WITH_AS(list_gpus(), Contains("nvidia-smi"), InputError);
  const ScopedVariable hidden("CUDA_VISIBLE_DEVICES", "7");
  CHECK_THROWS_WITH_AS(list_gpus(), Contains("CUDA_VISIBLE_DEVICES=\"7\""), InputError);
  const ScopedVariable old("TUTTI_STAND_IN_DRIVER", "11040");
  CHECK_THROWS_WITH_AS(list_gpus(), Contains("supports CUDA 11.4"), InputError);
  const ScopedVariable absent("TUTTI_STAND_IN_DRIVER", "0");
  CHECK_THROWS_WITH_AS(list_gpus(), Contains("no NVIDIA driver"), InputError);
}

TEST_CASE("the memory budget follows the share, the limit and what is taken") {
  const std::size_t alone = open()->memory_budget();
  CHECK(alone == 768 * kMiB);
  CHECK(open({}, {.ranks_on_gpu = 2})->memory_budget() == alone / 2);
  CHECK(open({.memory_limit = 8 * kMiB})->memory_budget() == 7 * kMiB);
  CHECK(open({.memory_limit = 0})->memory_budget() == 0);

  const auto device = open();
  const DeviceMemory most = device->allocate(1000 * kMiB);
  CHECK(device->memory_budget() == 0);
  CHECK(open()->memory_budget() == 0);
  CHECK_THROWS_WITH_AS(device->allocate(100 * kMiB), Contains("cannot allocate"), InputError);
}

TEST_CASE("fp32 keeps all its bits unless TF32 is asked for") {
  const double x = 1 + std::ldexp(1, -20);
  for (const bool as_convolution : {false, true}) {
    CHECK(affine_map(*open(), as_convolution, DType::f32, x)[0] == 2 * x + 1);
    // Untimed, so that the stand-in for cuBLASLt comes first: that for cuDNN has no TF32.
    CHECK(affine_map(*open({.tf32 = true, .deterministic = true, .memory_limit = {}}), as_convolution, DType::f32,
                     x)[0] == 3);
  }
}

TEST_CASE("products run in bf16, and with no room for a workspace") {
  for (const bool as_convolution : {false, true}) {
    CHECK(affine_map(*open(), as_convolution, DType::bf16, 4.001) == Values{9, 6, 12, 3});
    CHECK(affine_map(*open({.memory_limit = 2048}), as_convolution, DType::f32, 4) == Values{9, 6, 12, 3});
  }
}

TEST_CASE("a convolution passes over an engine that fails, and one whose ReLU loses NaN") {
  const auto device = open();
  Rig rig(*device, DType::f32);
  ops::Convolution op({{2}, {1}, {0}, {1}}, 1);
  op.relu = true;
  const auto image = [&](std::int64_t length) { return rig.type({1, 1, length}, Layout::channels_last); };
  const TensorId y = rig.result(image(3));
  const Node& node =
      rig.graph().add_node(make_op<ops::Convolution>(op),
                           {rig.input(image(4), {NAN, -5, 1, 4}), rig.input(image(2), {1, 1}), kNoTensor}, {y});
  CHECK(device->prepare(rig.graph(), node)->slow_path().empty());
  rig.run();
  check_close("output", rig.read(y), {NAN, 0, 5}, 0);
}

TEST_CASE("NaN passes through a ReLU that is fused into a linear op") {
  const auto device = open();
  Rig rig(*device, DType::f32);
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  ops::Linear op;
  op.relu = true;
  const TensorId y = rig.result(rig.type({3, 1}));
  rig.graph().add_node(
      make_op<ops::Linear>(op),
      {rig.input(rig.type({3, 1}), {kNaN, -5, 5}), rig.input(rig.type({1, 1}), {1}), rig.input(rig.type({1}), {1})},
      {y});
  rig.run();
  check_close("output", rig.read(y), {kNaN, 0, 6}, 0);
}

TEST_CASE("an op that cannot run is refused by layer, op and dtype") {
  Graph graph;
  graph.enter_layer("head");
  graph.add_node(make_op<ops::Barrier>(), {}, {});
  ops::cast(graph, graph.add_tensor({{4}}), DType::bf16);
  const auto prepare = [&](int node) { open()->prepare(graph, graph.nodes()[node]); };
  CHECK_THROWS_WITH_AS(prepare(0), Contains("layer head: barrier in fp32 cannot run"), InputError);
  CHECK_NOTHROW(prepare(1));

  if (TUTTI_OLDEST_ARCHITECTURE > 75) {
    MESSAGE("skipped: the refusal of bf16, since the module was not built for sm_75");
    return;
  }
  const ScopedVariable turing("TUTTI_STAND_IN_ARCHITECTURE", "75");
  CHECK_THROWS_WITH_AS(prepare(1), Contains("layer head: cast in bf16 cannot run"), InputError);
}

TEST_CASE("a GPU that is too old for the module or for cuDNN is refused at once") {
  CHECK(cuda::why_unsupported(70, 70, 91002).empty());
  CHECK(cuda::why_unsupported(75, 70, 91900).empty());
  CHECK(cuda::why_unsupported(70, 70, 91100) == "it is sm_70, which cuDNN dropped in 9.11; use cuDNN 9.10.2");
  if (TUTTI_OLDEST_ARCHITECTURE > 0) {
    const ScopedVariable kepler("TUTTI_STAND_IN_ARCHITECTURE", "35");
    CHECK_THROWS_WITH_AS(open(), Contains("-DCMAKE_CUDA_ARCHITECTURES=35"), JobError);
  }
}

TEST_CASE("a failed capture names the way around it, and leaves the device usable") {
  const auto device = open();
  CHECK_THROWS_WITH(device->capture([&] { device->allocate(8); }), Contains("gpu.graphs: false"));
  CHECK(affine_map(*device, false, DType::f32, 4) == Values{9, 6, 12, 3});

  int launches = 0;
  const auto plain = open({.graphs = false, .memory_limit = {}});
  const auto step = plain->capture([&] { ++launches; });
  step();
  step();
  CHECK(launches == 2);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
