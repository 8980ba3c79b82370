#include "runtime/ops/low_rank.h"

#include "runtime/base/error.h"
#include "runtime/ops/collectives.h"

namespace tutti::ops {

std::vector<std::string> LowRankOp::describe() const {
  return {fmt::format("rank {}", layout.rank), fmt::format("matrices {}", layout.matrices.size())};
}

Signature LowRankLeft::infer(const GivenTypes& given) const {
  const TensorType& gradients = given.input(0);
  return {{gradients, given.input(1).with(gradients.dtype)},
          {TensorType{{layout.left_count}, gradients.dtype}, updated(given.output(1).with(gradients.dtype))}};
}

Signature LowRankRight::infer(const GivenTypes& given) const {
  const TensorType& residuals = given.input(0);
  const TensorType right{{layout.right_count}, residuals.dtype};
  return {{residuals}, {right, right, updated(TensorType{{layout.left_count}, residuals.dtype})}};
}

Signature LowRankProduct::infer(const GivenTypes& given) const {
  const DType dtype = given.input(0).dtype;
  const TensorType right{{layout.right_count}, dtype};
  const auto state = [&](std::size_t output) { return updated(given.output(output).with(dtype)); };
  return {{TensorType{{layout.left_count}, dtype}, right, right}, {state(0), state(1), state(2)}};
}

void LowRankLayout::add_matrix(std::int64_t rows, std::int64_t columns, std::int64_t gradient, std::int64_t residual,
                               std::int64_t factor) {
  matrices.push_back({rows, columns, gradient, residual, factor, left_count, right_count});
  left_count += rank * rows;
  right_count += rank * columns;
}

void LowRankLayout::add_whole(std::int64_t count, std::int64_t gradient) {
  whole.push_back({count, gradient, left_count});
  left_count += count;
}

void low_rank_sum(Graph& graph, const LowRankLayout& layout, TensorId gradients, TensorId residuals, TensorId factors,
                  int ranks) {
  if (layout.rank < 1 || layout.rank > kHighestRank) fail("a low-rank sum cannot have rank {}", layout.rank);
  const auto add_sum = [&](TensorId x) {
    if (ranks > 1) graph.add_node(make_op<AllReduce>(), {}, {x});
  };
  if (layout.matrices.empty()) return add_sum(gradients);
  const DType dtype = graph.type(gradients).dtype;
  const TensorId left = graph.add_tensor({{layout.left_count}, dtype});
  const TensorId own_right = graph.add_tensor({{layout.right_count}, dtype});
  const TensorId right = graph.add_tensor({{layout.right_count}, dtype});
  graph.add_node(make_op<LowRankLeft>(layout), {gradients, factors}, {left, residuals});
  add_sum(left);
  graph.add_node(make_op<LowRankRight>(layout), {residuals}, {own_right, right, left});
  add_sum(right);
  graph.add_node(make_op<LowRankProduct>(layout), {left, own_right, right}, {gradients, residuals, factors});
}

}  // namespace tutti::ops
