#pragma once

#include "runtime/graph/graph.h"
#include "runtime/math/combine.h"
#include "runtime/ops/access.h"
#include "runtime/ops/expression.h"

namespace tutti::ops {

// perhaps a base, then a tensor for each input -> y, whose type the caller gives
//
// For each index of `shape`, it reads each input through its access, works out the expression, and writes the result
// through the output's access. Results that meet, along axes where the output's stride is 0, are combined, with sums in
// doubles. So one op does arithmetic, broadcasting, casts, copies, slices, padding, concatenation and reductions.
//
// Tensors count as flat memory of any dtype, and math::stored_as makes the output's. No access has overlap.
struct Map : Op {
  // What y holds where the output's access does not reach.
  enum class Rest : std::uint8_t {
    zero,
    undefined,  // later Maps fill it in
    base,       // the first operand, of y's type, which may be y's own memory
    joined,     // the same, but the base is undefined where the output goes
  };

  // Kernels may count on these.
  static constexpr std::size_t kMostInputs = 12;
  static constexpr std::size_t kMostPositions = 4;
  static constexpr std::size_t kMostInstructions = 256;
  static constexpr std::size_t kMostAxes = 24;

  Shape shape;  // may have no axes
  std::vector<Access> inputs;
  std::vector<Access> positions;  // their places are values in the expression
  Access output;
  Expression expression;
  // The gradient of an extreme must find the same bits again, so its functions must all be math::is_cheap.
  math::Combine combine = math::Combine::sum;
  Rest rest = Rest::zero;
  bool in_doubles = false;  // else the expression is worked out in floats
  bool may_overwrite_first = false;

  [[nodiscard]] bool has_base() const { return rest == Rest::base || rest == Rest::joined; }
  [[nodiscard]] std::size_t first_input() const { return has_base() ? 1 : 0; }  // among the operands
  [[nodiscard]] bool reduces() const { return place_count(shape, output) < element_count(shape); }
  // Whether it writes each value of y once.
  [[nodiscard]] bool is_elementwise(const TensorType& y) const {
    return !has_base() && !reduces() && element_count(shape) == y.count();
  }
  // The inputs, the positions, and then the output.
  std::vector<Access*> accesses();

  [[nodiscard]] std::string_view name() const override { return reduces() ? "reduce" : "map"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] bool works_in_place() const override { return has_base() || may_overwrite_first; }
  [[nodiscard]] bool can_accumulate() const override { return rest == Rest::zero && combine == math::Combine::sum; }
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// Gives the same Map in its standard form, and changes `operands` to match: each input is used and none is repeated,
// the output's strides are not negative, and the axes are as few as can be, in the order of memory.
OpPointer normalised(Map map, std::vector<TensorId>& operands);

}  // namespace tutti::ops
