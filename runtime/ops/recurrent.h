#pragma once

#include "runtime/graph/graph.h"
#include "runtime/math/recurrent.h"

// Recurrent layers over N sequences of T steps, with H units and G gates. Only the products with weight_hh go step by
// step; those with weight_ih, and all weight gradients, are linear ops over all steps.
namespace tutti::ops {

// mask [N, T] or absent, and for each direction: input [N, T, G H], weight [G H, H], bias [G H] or absent
//   -> y [N, T, directions H], and for each direction, in training: gates [N, T, G H], memo and previous [N, T, H]
//
// States start at zero. Where the mask is 0 they stay as they are, y is zero, and gates and memo are not written.
// `previous` is the output before each step. The memo and the states are never bf16.
struct Recurrence : Op {
  enum Input : std::uint8_t { kMask, kInput, kWeight, kBias };
  enum Output : std::uint8_t { kY, kGates, kMemo, kPrevious };
  static constexpr std::size_t kOperandsPerDirection = 3;

  math::CellKind cell;
  bool training;

  Recurrence(math::CellKind cell, bool training) : cell(cell), training(training) {}
  [[nodiscard]] std::string_view name() const override { return "recurrence"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;

  static std::size_t of_direction(std::size_t operand, std::int64_t direction) {
    return operand + kOperandsPerDirection * static_cast<std::size_t>(direction);
  }
};

// gates, memo, previous, dy, weight, mask or absent -> the gradients of one direction's input and of its products with
// the weight. The second is absent for a cell in which they are equal.
struct RecurrenceGradient : Op {
  enum Input : std::uint8_t { kGates, kMemo, kPrevious, kDy, kWeight, kMask };

  math::CellKind cell;
  std::int64_t direction;

  RecurrenceGradient(math::CellKind cell, std::int64_t direction) : cell(cell), direction(direction) {}
  [[nodiscard]] std::string_view name() const override { return "recurrence_gradient"; }
  [[nodiscard]] std::vector<std::string> describe() const override;
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  [[nodiscard]] bool works_in_place() const override { return true; }
};

struct RecurrenceSizes {
  std::int64_t samples, steps, units, directions;

  RecurrenceSizes(const TensorType& y, const TensorType& weight)
      : samples(y.shape[0]), steps(y.shape[1]), units(weight.shape[1]), directions(y.shape[2] / units) {}

  // The step that a direction takes in this turn.
  [[nodiscard]] constexpr std::int64_t step(std::int64_t direction, std::int64_t turn) const {
    return direction == 0 ? turn : steps - 1 - turn;
  }
};

// Both biases are present, or neither.
struct RecurrentWeights {
  TensorId weight_ih, weight_hh, bias_ih, bias_hh;
};

// x [N, T, features] -> [N, T, directions H]. A second direction runs from the last step to the first.
TensorId recurrent(Graph& graph, TensorId x, TensorId mask, math::CellKind cell,
                   const std::vector<RecurrentWeights>& directions, bool training);

}  // namespace tutti::ops
