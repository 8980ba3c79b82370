#include "runtime/cuda/generated/map.h"
#include "runtime/cuda/generated/map_source.h"
#include "runtime/cuda/kernels/bytes.cuh"

namespace tutti::cuda {
namespace {

using ops::Map;

static_assert(std::tuple_size_v<Addresses> == Map::kMostInputs + 1);

struct Pass {
  GeneratedKernel kernel;
  unsigned blocks = 0;

  Pass() = default;
  Pass(const Compiler& compiler, const MapProblem& problem, const MapPlan& plan)
      : kernel(compiler(map_source(problem, plan))), blocks(static_cast<unsigned>(plan.blocks)) {}
};

// Sends a reduction's parts to a dense tensor of doubles, and gives the reduction that joins them.
MapProblem split_off_join(MapProblem& problem, std::int64_t parts) {
  MapProblem join{{}, {DType::f64}, problem.output, problem.accumulates};
  join.map.shape = {parts};
  join.map.output = {{0}, problem.map.output.offset};
  Shape kept = problem.map.shape;
  for (std::size_t axis = 0; axis < kept.size(); ++axis) {
    if (problem.map.output.strides[axis] == 0) kept[axis] = 1;
    if (kept[axis] == 1) continue;
    join.map.shape.push_back(kept[axis]);
    join.map.output.strides.push_back(problem.map.output.strides[axis]);
  }
  join.map.inputs = {ops::dense_access(join.map.shape)};
  join.map.expression = {{math::Function::input}};
  join.map.combine = problem.map.combine;
  join.map.in_doubles = true;

  problem.map.output = ops::dense_access(kept);
  problem.output = DType::f64;
  problem.accumulates = false;
  return join;
}

}  // namespace

KernelPointer prepare_map(const Compiler& compiler, const KernelRequest& request) {
  const Map& map = *request.node.as<Map>();
  const TensorType& y = request.output(0);
  MapProblem problem = problem_of(request);
  const std::int64_t outputs = ops::place_count(map.shape, map.output);
  const bool clears = map.rest == Map::Rest::zero && !problem.accumulates && outputs < y.count();

  const MapPlan plan(problem, std::int64_t{request.multiprocessors} * kReductionBlocksPerMultiprocessor);
  Pass join;
  if (plan.parts > 1) {
    const MapProblem joining = split_off_join(problem, plan.parts);
    join = Pass(compiler, joining, MapPlan(joining, 1));
  }
  const auto bytes = static_cast<std::int64_t>(y.bytes());
  const auto run = [=, main = Pass(compiler, problem, plan), first_input = map.first_input(),
                    over_bytes = launch_for_packs<std::byte>(request, bytes)](const Operands& operands) {
    std::byte* output = operands.outputs[0];
    if (clears) over_bytes(copy_bytes, nullptr, output, bytes);
    if (first_input > 0 && operands.inputs[0] != output) over_bytes(copy_bytes, operands.inputs[0], output, bytes);
    Addresses addresses{join.kernel ? operands.workspace : output};
    std::copy(operands.inputs.begin() + first_input, operands.inputs.end(), addresses.begin() + 1);
    main.kernel(over_bytes.stream, main.blocks, addresses);
    if (join.kernel) join.kernel(over_bytes.stream, join.blocks, {output, operands.workspace});
  };
  return make_kernel(run, plan.parts > 1 ? plan.parts * outputs * sizeof(double) : 0);
}

}  // namespace tutti::cuda
