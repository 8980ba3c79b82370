// Has the real cuDNN plan a run file's convolutions and attention for a GPU that is only described, and NVRTC compile
// its Maps. Prints a line for each distinct problem: its op, and "planned", cuDNN's reason, or the file with the code.
// That is named wide-* if the Map reads many long rows.
//
//   plan_for_gpu ARCHITECTURE DESCRIPTION RUN_FILE [KEY=VALUE]...
#include <fmt/core.h>

#include <fstream>
#include <set>
#include <span>

#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cudnn/engines.h"
#include "runtime/cuda/generated/map_source.h"
#include "runtime/cuda/nvrtc/machine_code.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/convolution.h"
#include "trainer/compile/training_plan.h"
#include "trainer/run/resolve.h"

namespace tutti {
namespace {

void compile_map(const NodeTypes& types, int architecture, std::set<std::string>& seen) {
  const cuda::MapProblem problem = cuda::problem_of(types);
  const std::string source = cuda::map_source(problem, cuda::MapPlan(problem, 500));
  if (!seen.insert(source).second) return;
  const auto is_large_and_dense = [&](const ops::Access& access) {
    return ops::place_count(problem.map.shape, access) >= 1 << 20 && access.strides.back() == 1;
  };
  const bool is_wide = std::ranges::any_of(problem.map.inputs, is_large_and_dense) && problem.map.shape.back() % 8 == 0;
  const std::string file = fmt::format("{}{}.cubin", is_wide ? "wide-" : "", seen.size());
  std::ofstream(file, std::ios::binary) << cuda::machine_code(source, architecture);
  fmt::print("{} {} over {}: {}\n", types.node.op->name(), ops::formula_of(problem.map.expression),
             to_string(problem.map.shape), file);
}

void plan_all(std::span<char*> arguments) {
  const RunSpec config = read_run_spec(arguments[3], {arguments.begin() + 4, arguments.end()});
  const GpuOptions& gpu = config.device.gpu;
  const cuda::CudnnTarget target{nullptr,           std::stoi(arguments[1]), gpu.tf32,
                                 gpu.deterministic, std::size_t{512} << 20U, arguments[2]};
  SoloCommunicator communicator;
  const auto device = cpu::make_device(communicator, {"", 1, {}});
  RunData data(config, survey_data(config.data), {});
  const TrainingPlan plan(resolve_run(std::make_shared<const RunSpec>(config), data, {{}, {.is_host = false}, false}));
  const Graph& graph = plan.first_graph();
  std::set<std::string> seen;
  for (Node node : graph.nodes()) {
    if (node.as<ops::Map>() != nullptr) compile_map({graph, node}, target.architecture, seen);
    if (node.as<ops::ConvolutionPass>() == nullptr && node.as<ops::AttentionPass>() == nullptr) continue;
    if (const auto* op = node.as<ops::Convolution>()) {
      node.op = make_op<ops::Convolution>(op->window, op->groups);
      node.inputs[2] = kNoTensor;
    }
    const std::string problem = fmt::format("{} {} to {}", node.op->name(), to_string(graph.shape(node.inputs[0])),
                                            to_string(graph.shape(node.outputs[0])));
    if (!seen.insert(problem + (node.inputs[1] == kNoTensor ? "" : to_string(graph.shape(node.inputs[1])))).second)
      continue;
    const std::string refusal =
        cuda::offer_engines(target, {{graph, node}, *device, nullptr, 1}, [](const KernelPointer&) { return false; });
    fmt::print("{}: {}\n", problem, refusal.empty() ? "planned" : refusal);
  }
}

}  // namespace
}  // namespace tutti

int main(int count, char** arguments) {
  try {
    if (count < 4) throw std::runtime_error("too few arguments");
    tutti::plan_all({arguments, static_cast<std::size_t>(count)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "plan_for_gpu: error: %s\n", error.what());
    return 1;
  }
}
