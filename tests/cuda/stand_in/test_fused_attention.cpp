#include <doctest/doctest.h>

#include "runtime/comm/solo_communicator.h"
#include "runtime/device/kernel_table.h"
#include "runtime/ops/attention.h"
#include "runtime/passes/differentiate.h"
#include "tests/cuda/stand_in/modules.h"
#include "tests/support/rig.h"

namespace tutti::test {
namespace {

struct Use {
  std::int64_t steps = 40;
  std::int64_t head_width = 8;
  bool causal = true;
  bool masked = false;
  Shape bias{};  // NOLINT(readability-redundant-member-init): GCC warns of a missing initialiser
  DType dtype = DType::bf16;
  GpuOptions options{};
};

struct Outcome {
  Values y, dqkv;
  std::vector<std::string>
      slow_paths{};  // NOLINT(readability-redundant-member-init): GCC warns of a missing initialiser
};

Outcome attend(const Use& use) {
  static SoloCommunicator communicator;
  const auto device = stand_in_module().open(communicator, {}, use.options);
  Rig rig(*device, use.dtype);
  Graph& graph = rig.graph();
  Random random(1);
  const auto values_for = [&](const TensorType& type) { return rounded_to_bf16(random.values(type.count())); };
  const TensorType type = rig.type({3, use.steps, 6 * use.head_width});
  const TensorId qkv = rig.parameter(type, values_for(type));
  Values real(3 * use.steps, 1);
  std::fill_n(real.begin(), use.steps + 5, 0);
  TensorId mask = use.masked ? rig.input({{3, use.steps}, DType::i32}, real) : kNoTensor;
  if (!use.bias.empty()) {
    Values bias = values_for({use.bias});
    std::fill_n(bias.begin(), use.steps + 5, -HUGE_VAL);
    mask = rig.input({use.bias, master_dtype(use.dtype)}, bias);
  }
  const TensorId y = ops::attention(graph, qkv, mask, 2, use.causal);
  const TensorId kept = rig.keep(y);
  differentiate(graph, y, rig.input(graph.type(y), values_for(graph.type(y))), false);
  rig.run();
  Outcome outcome{rig.read(kept), rig.read(rig.gradient(qkv))};
  for (const Node& node : graph.nodes()) {
    const KernelPointer kernel = device->prepare(graph, node);
    if (!kernel->slow_path().empty()) outcome.slow_paths.emplace_back(kernel->slow_path());
  }
  return outcome;
}

// With no `reason`, both passes must be cuDNN's.
void check_results(Use use, const std::string& reason = "") {
  const Outcome outcome = attend(use);
  CHECK(outcome.slow_paths.size() == (reason.empty() ? 0 : 2));
  for (const std::string& slow_path : outcome.slow_paths) CHECK(slow_path.find(reason) != std::string::npos);
  use.dtype = DType::f64;
  const Outcome exact = attend(use);
  check_close("output", outcome.y, exact.y, tolerance_of(DType::bf16));
  check_close("gradient", outcome.dqkv, exact.dqkv, tolerance_of(DType::bf16));
}

TEST_SUITE_BEGIN("cuda module");

TEST_CASE("attention in 16 bits takes cuDNN's first engine that runs and is right") {
  check_results({.causal = true});
  check_results({.causal = false, .dtype = DType::f16, .options = {.graphs = false, .memory_limit = {}}});
  check_results({.masked = true, .options = {.deterministic = true, .memory_limit = {}}});
  check_results({.causal = false, .bias = {3, 1, 40, 40}});
  check_results({.bias = {1, 2, 1, 40}});
}

TEST_CASE("attention falls back to Tutti's kernels, and keeps the reason") {
  check_results({.dtype = DType::f32}, "bf16 or fp16");
  check_results({.options = {.memory_limit = 1U << 19U}}, "workspace");
  for (const auto& [engines, reason] :
       {std::pair("0", "no engine"), {"1", "does not run"}, {"2", "not be confirmed"}}) {
    const ScopedVariable offered("TUTTI_STAND_IN_ENGINES", engines);
    check_results({}, reason);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
