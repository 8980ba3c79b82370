#include "tests/support/op_case.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "runtime/passes/differentiate.h"
#include "runtime/passes/fuse.h"
#include "runtime/passes/verify.h"

namespace tutti::test {
namespace {

struct Outcome {
  Values output;
  std::vector<Values> gradients;
};

// With earlier gradients, the op works on parameters and must add to theirs. Without, it works in the arena.
Outcome run_op(Device& device, DType dtype, const OpCase& op, const Values& dy, const std::vector<Values>& earlier) {
  Rig rig(device, dtype);
  const bool accumulate = !earlier.empty();
  std::vector<TensorId> parameters;
  std::vector<TensorId> inputs;
  for (const OpCase::Operand& operand : op.operands) {
    const TensorId id = rig.parameter(
        operand.is_master ? rig.master_type(operand.shape) : rig.type(operand.shape, operand.layout), operand.values);
    if (accumulate) rig.write(rig.gradient(id), earlier[parameters.size()]);
    parameters.push_back(id);
    inputs.push_back(accumulate ? id : rig.copy_to_arena(id));
  }
  const TensorId y = op.build(rig, inputs);
  const TensorId kept = rig.keep(y);
  differentiate(rig.graph(), y, rig.copy_to_arena(rig.input(rig.graph().type(y), dy)), accumulate);
  if (!op.fused_away.empty()) {
    verify(rig.graph());
    fuse(rig.graph());
    for (const Node& node : rig.graph().nodes()) CHECK_FALSE(node.op->name().starts_with(op.fused_away));
  }
  rig.run();
  Outcome outcome{rig.read(kept), {}};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Values gradient = rig.read(rig.gradient(parameters[i]));
    outcome.gradients.push_back(accumulate ? add_scaled(gradient, -1, earlier[i]) : gradient);
  }
  return outcome;
}

}  // namespace

void check_op(Device& device, const OpCase& op, Random& random) {
  const bool accumulate = random.coin();
  INFO(fmt::format("{}, accumulate {}", op.description, accumulate));
  std::vector<Values> inputs;
  std::vector<Values> earlier;
  for (const OpCase::Operand& operand : op.operands) {
    inputs.push_back(operand.values);
    if (accumulate) earlier.push_back(random.values(std::ssize(operand.values)));
  }
  const Values expected = op.reference(inputs);
  const Values dy = random.values(std::ssize(expected));
  const Outcome fp64 = run_op(device, DType::f64, op, dy, earlier);
  const Outcome fp32 = run_op(device, DType::f32, op, dy, earlier);
  check_close("fp64 output", fp64.output, expected, tolerance_of(DType::f64));
  check_close("fp32 output", fp32.output, expected, tolerance_of(DType::f32));

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    INFO("operand ", i);
    // An error in any one value of the gradient shows along a dense direction.
    const Values direction = random.values(std::ssize(inputs[i]));
    const auto output_at = [&](double step) {
      std::vector<Values> moved = inputs;
      moved[i] = add_scaled(inputs[i], step, direction);
      return op.reference(moved);
    };
    const double change = dot(dy, add_scaled(output_at(kDifferenceStep), -1, output_at(-kDifferenceStep)));
    check_slope("fp64 gradient", fp64.gradients[i], direction, change);
    check_close("fp32 gradient", fp32.gradients[i], fp64.gradients[i], tolerance_of(DType::f32));
  }
}

void check_op_in_16_bits(Device& device, OpCase op, Random& random) {
  const bool accumulate = random.coin();
  INFO(fmt::format("{}, accumulate {}", op.description, accumulate));
  std::vector<Values> inputs;
  std::vector<Values> earlier;
  for (OpCase::Operand& operand : op.operands) {
    if (!operand.is_master) operand.values = rounded_to_bf16(operand.values);
    inputs.push_back(operand.values);
    if (accumulate) earlier.push_back(rounded_to_bf16(random.values(std::ssize(operand.values))));
  }
  const Values expected = op.reference(inputs);
  const Values dy = rounded_to_bf16(random.values(std::ssize(expected)));
  const Outcome fp64 = run_op(device, DType::f64, op, dy, earlier);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    INFO(std::string(to_string(dtype)));
    const Outcome narrow = run_op(device, dtype, op, dy, earlier);
    check_close("output", narrow.output, expected, tolerance_of(dtype));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      INFO("operand ", i);
      check_close("gradient", narrow.gradients[i], fp64.gradients[i],
                  tolerance_of(op.operands[i].is_master ? DType::f32 : dtype));
    }
  }
}

}  // namespace tutti::test
