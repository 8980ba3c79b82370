#include "runtime/ops/map.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/ops/layout.h"

namespace tutti::ops {
namespace {

// Gives its index among `kept`.
template <class Entry>
std::size_t keep_once(std::vector<Entry>& kept, const Entry& entry) {
  const auto index = static_cast<std::size_t>(std::ranges::find(kept, entry) - kept.begin());
  if (index == kept.size()) kept.push_back(entry);
  return index;
}

void drop_spare_operands(Map& map, std::vector<TensorId>& operands) {
  std::vector<std::pair<TensorId, Access>> inputs;
  std::vector<Access> positions;
  ExpressionBuilder builder;
  const auto renumber = [&](std::size_t at) -> std::optional<Term> {
    const Instruction& leaf = map.expression[at];
    if (leaf.function == math::Function::input) {
      return builder.input(keep_once(inputs, {operands[map.first_input() + leaf.index()], map.inputs[leaf.index()]}));
    }
    if (leaf.function != math::Function::position) return std::nullopt;
    return builder.position(keep_once(positions, map.positions[leaf.index()]));
  };
  map.expression = builder.finish(builder.include(map.expression, renumber).back());
  map.positions = std::move(positions);
  map.inputs.clear();
  operands.resize(map.first_input());
  for (const auto& [tensor, access] : inputs) {
    operands.push_back(tensor);
    map.inputs.push_back(access);
  }
}

// A Map over the same indices and inputs, which starts with an empty expression.
struct GradientMap {
  Map map;
  std::vector<TensorId> operands;
  ExpressionBuilder builder;

  GradientMap(Map forward, const Node& node)
      : map(std::move(forward)),
        operands(node.inputs.begin() + static_cast<std::ptrdiff_t>(map.first_input()), node.inputs.end()) {
    map.combine = math::Combine::sum;
    map.rest = Map::Rest::zero;
    map.may_overwrite_first = false;
  }

  Term read(TensorId tensor, const Access& access) {
    operands.push_back(tensor);
    map.inputs.push_back(access);
    return builder.input(map.inputs.size() - 1);
  }

  OpPointer finish(Term result, const Access& output) {
    map.expression = builder.finish(result);
    map.output = output;
    return normalised(map, operands);
  }
};

// Whether the slope of this function is quicker to find from its result.
bool has_slope_from_result(math::Function function) {
  using enum math::Function;
  return function == exp || function == tanh || function == sigmoid || function == relu || function == sqrt;
}

}  // namespace

std::vector<Access*> Map::accesses() {
  std::vector<Access*> all;
  all.reserve(inputs.size() + positions.size() + 1);
  for (Access& access : inputs) all.push_back(&access);
  for (Access& access : positions) all.push_back(&access);
  all.push_back(&output);
  return all;
}

OpPointer normalised(Map map, std::vector<TensorId>& operands) {
  const std::vector<Access*> accesses = map.accesses();
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    const bool is_backwards = map.output.strides[axis] < 0;
    for (Access* access : accesses) {
      std::int64_t& stride = access->strides[axis];
      if (is_backwards) access->offset += stride * (map.shape[axis] - 1);
      stride = map.shape[axis] == 1 ? 0 : (is_backwards ? -stride : stride);
    }
  }
  drop_spare_operands(map, operands);
  std::vector<Access> by_size{map.output};
  by_size.insert(by_size.end(), map.inputs.begin(), map.inputs.end());
  std::ranges::stable_sort(by_size, std::greater{}, [&](const Access& a) { return place_count(map.shape, a); });
  coalesce(map.shape, memory_order(map.shape, by_size), map.accesses());
  return make_op<Map>(std::move(map));
}

std::vector<std::string> Map::describe() const {
  return {reduces() ? math::kCombineNames.at(static_cast<std::size_t>(combine)) : "", formula_of(expression),
          "over " + to_string(shape)};
}

Signature Map::infer(const GivenTypes& given) const {
  if (inputs.size() > kMostInputs || positions.size() > kMostPositions || expression.size() > kMostInstructions ||
      shape.size() > kMostAxes) {
    fail("it is larger than its kernels allow");
  }
  const auto checked = [&](const Access& access, const TensorType& type) {
    if (!lies_within(shape, access, type.count()) || !is_free_of_overlap(shape, access)) {
      fail("the strides {} from {} do not suit {}", to_string(access.strides), access.offset, to_string(type));
    }
    return type;
  };
  Signature signature{{}, {checked(output, given.output(0))}};
  if (has_base()) signature.inputs.push_back(any_shape(given.output(0)));
  for (const Access& access : inputs) {
    signature.inputs.emplace_back(checked(access, given.input(signature.inputs.size())));
  }
  return signature;
}

void Map::differentiate(Backward& backward, const Node& node, TensorId output_gradient) const {
  Graph& graph = backward.graph();
  const TensorId y = node.outputs[0];
  TensorId ties = kNoTensor;
  if (combine != math::Combine::sum && reduces()) {
    GradientMap count(*this, node);
    const Term value = count.builder.include(expression).back();
    const OpPointer op = count.finish(call(math::Function::equal, value, count.read(y, output)), output);
    ties = graph.apply(op, count.operands, graph.type(y));
  }
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    GradientMap gradient(*this, node);
    Term seed = gradient.read(output_gradient, output);
    std::vector<Term> values = gradient.builder.include(expression);
    if (ties != kNoTensor) {
      seed = where(call(math::Function::equal, values.back(), gradient.read(y, output)),
                   seed / gradient.read(ties, output), gradient.builder.constant(0));
    } else if (is_elementwise(graph.type(y)) && has_slope_from_result(expression.back().function)) {
      values.back() = gradient.read(y, output);
    }
    const std::optional<Term> slope = derivative(expression, values, input, seed);
    if (!slope) continue;
    const TensorId x = node.inputs[first_input() + input];
    const bool is_unchanged = slope->id == seed.id && inputs[input] == output && is_elementwise(graph.type(y)) &&
                              is_elementwise(graph.type(x)) && graph.type(x).dtype == graph.type(y).dtype;
    const OpPointer op = gradient.finish(*slope, inputs[input]);
    backward.emit(is_unchanged ? make_op<View>() : op, gradient.operands, {x});
  }
  if (rest == Rest::joined) backward.pass(output_gradient, node.inputs[0]);
  if (rest != Rest::base) return;
  Map cleared = *this;
  cleared.expression = {Instruction{}};
  std::vector operands{output_gradient};
  const OpPointer op = normalised(cleared, operands);
  backward.emit(op, operands, {node.inputs[0]});
}

}  // namespace tutti::ops
