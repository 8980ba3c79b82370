#include <doctest/doctest.h>

#include "runtime/device/solo_communicator.h"
#include "runtime/ops/attention.h"
#include "runtime/plan/differentiate.h"
#include "tests/cuda/stand_in/modules.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

constexpr std::size_t kEngineWorkspace = std::size_t{1} << 20U;  // the stand-in's, and far above our own kernels'

struct Use {
  std::int64_t steps = 128;
  std::int64_t head_width = 8;
  bool causal = true;
  bool masked = false;
  DType dtype = DType::bf16;
  GpuOptions options{};
};

struct Outcome {
  Values y, dqkv;
  int fused_kernels = 0;
};

Outcome attend(const Use& use) {
  static SoloCommunicator communicator;
  const auto device = stand_in_module().open(communicator, {}, use.options);
  Rig rig(*device, use.dtype);
  Graph& graph = rig.graph();
  Random random(1);
  const auto values_for = [&](const TensorType& type) { return rounded_to_bf16(random.values(type.count())); };
  const TensorType type = rig.type({2, use.steps, 6 * use.head_width});
  const TensorId qkv = rig.parameter(type, values_for(type));
  const TensorId mask = use.masked ? rig.input({{2, use.steps}, DType::i32}, Values(2 * use.steps, 1)) : kNoTensor;
  const TensorId y = ops::attention(graph, qkv, mask, 2, use.causal);
  const TensorId kept = rig.keep(y);
  differentiate(graph, y, rig.input(graph.type(y), values_for(graph.type(y))), false);
  rig.run();
  Outcome outcome{rig.read(kept), rig.read(rig.gradient(qkv))};
  for (const Node& node : graph.nodes()) {
    if (device->prepare(graph, node)->workspace_bytes() >= kEngineWorkspace) ++outcome.fused_kernels;
  }
  return outcome;
}

void check_results(Use use, int fused_kernels) {
  const Outcome outcome = attend(use);
  CHECK(outcome.fused_kernels == fused_kernels);
  use.dtype = DType::f64;
  const Outcome exact = attend(use);
  CHECK(exact.fused_kernels == 0);
  check_close("output", outcome.y, exact.y, tolerance_of(DType::bf16));
  check_close("gradient", outcome.dqkv, exact.dqkv, tolerance_of(DType::bf16));
}

TEST_SUITE_BEGIN("cuda module");

TEST_CASE("attention in bf16 takes cuDNN's first engine that compiles, runs and is right") {
  check_results({.causal = true}, 2);
  check_results({.causal = false, .options = {.graphs = false, .memory_limit = {}}}, 2);
}

TEST_CASE("attention falls back to Tutti's kernels if cuDNN has no engine, or a wrong one") {
  for (const char* engines : {"0", "3"}) {
    const ScopedVariable offered("TUTTI_STAND_IN_ENGINES", engines);
    check_results({}, 0);
  }
}

TEST_CASE("attention passes over an engine that counts on a zeroed workspace") {
  const ScopedVariable needs_zeros("TUTTI_STAND_IN_NEEDS_ZEROS", "1");
  check_results({}, 0);
}

TEST_CASE("attention keeps to Tutti's kernels where cuDNN's do not apply") {
  for (const Use& use : {Use{.steps = 20}, Use{.head_width = 4}, Use{.masked = true}, Use{.dtype = DType::f32},
                         Use{.options = {.deterministic = true, .memory_limit = {}}},
                         Use{.options = {.memory_limit = 2 * kEngineWorkspace}}}) {
    CHECK(attend(use).fused_kernels == 0);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
