#include "runtime/cuda/kernels/map_program.h"

#include <algorithm>

namespace tutti::cuda {
namespace {

using math::arity_of;
using math::Function;

static_assert(ops::Map::kMostInstructions <= 256, "a register's number is a byte");

// A leaf comes just before its first reader, so that it holds no register until then.
std::vector<int> schedule(const ops::Expression& expression) {
  std::vector<int> order;
  for (int index = 0; index < std::ssize(expression); ++index) {
    const int arity = arity_of(expression[index].function);
    for (int i = 0; i < arity; ++i) {
      const int operand = expression[index].operands.at(i);
      if (std::ranges::find(order, operand) == order.end()) order.push_back(operand);
    }
    if (arity > 0 || index + 1 == std::ssize(expression)) order.push_back(index);
  }
  return order;
}

}  // namespace

MapProgram::MapProgram(const ops::Map& map, const NodeTypes& types)
    : outputs(ops::place_count(map.shape, map.output)), terms(element_count(map.shape) / outputs) {
  ops::AxisOrder order = ops::row_major_order(map.shape.size());
  const auto reduced = std::ranges::stable_partition(order, [&](std::size_t a) { return map.output.strides[a] != 0; });
  output = add_walk(map.shape, map.output, {order.begin(), reduced.begin()});

  std::vector<int> reads_left(map.expression.size());
  for (const ops::Instruction& instruction : map.expression) {
    for (int i = 0; i < arity_of(instruction.function); ++i) ++reads_left[instruction.operands.at(i)];
  }
  std::vector<std::uint8_t> register_of(map.expression.size());
  std::vector<std::uint8_t> spare;
  for (const int index : schedule(map.expression)) {
    const ops::Instruction& instruction = map.expression[index];
    const int arity = arity_of(instruction.function);
    for (int i = 0; i < arity; ++i) {
      const int operand = instruction.operands.at(i);
      if (--reads_left[operand] == 0) spare.push_back(register_of[operand]);
    }
    if (spare.empty()) spare.push_back(static_cast<std::uint8_t>(registers++));
    register_of[index] = spare.back();
    spare.pop_back();

    const auto source = [&](int i) { return register_of[instruction.operands.at(i < arity ? i : 0)]; };
    Step step{instruction.function, {}, 0, register_of[index], source(0), source(1), source(2), instruction.number, {}};
    if (step.function == Function::input) {
      step.operand = static_cast<std::uint8_t>(map.first_input() + instruction.index());
      step.dtype = types.input(step.operand).dtype;
      step.walk = add_walk(map.shape, map.inputs[instruction.index()], order);
    } else if (step.function == Function::position) {
      step.walk = add_walk(map.shape, map.positions[instruction.index()], order);
    }
    steps.push_back(step);
  }
}

MapProgram::Walk MapProgram::add_walk(Shape shape, ops::Access access, const ops::AxisOrder& order) {
  ops::coalesce(shape, order, std::array{&access});
  const auto first = static_cast<std::int16_t>(axes.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) axes.push_back({math::Divisor(shape[axis]), access.strides[axis]});
  if (shape.empty()) axes.push_back({{}, 0});
  return {access.offset, first, static_cast<std::int16_t>(axes.size() - 1)};
}

}  // namespace tutti::cuda
