#pragma once

#include <vector>

#include "runtime/graph/graph.h"

// The three stages of PowerSGD, which estimates each matrix M = gradient + residual as P Q^T. Their operands are flat:
// the gradients, the residuals, the factors (each Q, kept between steps), `left` (each P, and the tensors that are
// summed whole) and `right` (each new Q). P lies in memory as [rank, rows], and Q as [rank, columns].
namespace tutti::ops {

inline constexpr int kHighestRank = 32;

struct FactoredMatrix {
  std::int64_t rows, columns;
  std::int64_t gradient, residual, factor, left, right;  // where it starts in each operand
};

struct WholeTensor {
  std::int64_t count;
  std::int64_t gradient, left;
};

struct LowRankLayout {
  int rank = 1;
  std::vector<FactoredMatrix> matrices;
  std::vector<WholeTensor> whole;
  std::int64_t left_count = 0, right_count = 0;

  // For a tensor that starts at these places in the gradients, the residuals and the factors.
  void add_matrix(std::int64_t rows, std::int64_t columns, std::int64_t gradient, std::int64_t residual,
                  std::int64_t factor);
  void add_whole(std::int64_t count, std::int64_t gradient);
};

// Replaces the gradients by the estimate of their sum over the ranks.
void low_rank_sum(Graph& graph, const LowRankLayout& layout, TensorId gradients, TensorId residuals, TensorId factors,
                  int ranks);

// Its layout has at least one matrix.
struct LowRankOp : Op {
  LowRankLayout layout;

  explicit LowRankOp(LowRankLayout layout) : layout(std::move(layout)) {}
  [[nodiscard]] std::vector<std::string> describe() const override;
};

// gradients, factors -> left; residuals, in place
//
// Each residual becomes M, and P = M Q.
struct LowRankLeft : LowRankOp {
  using LowRankOp::LowRankOp;
  [[nodiscard]] std::string_view name() const override { return "low_rank_left"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

// residuals -> right, a copy of it; the sum of all ranks' left, in place
//
// The columns of each P become orthonormal, or zero if they add no direction. Then Q = M^T P.
struct LowRankRight : LowRankOp {
  using LowRankOp::LowRankOp;
  [[nodiscard]] std::string_view name() const override { return "low_rank_right"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
};

// left, this rank's right, the sum of all ranks' -> gradients, residuals, factors; all in place
//
// gradient = P Q^T, and residual = M - P (this rank's Q)^T, or 0 after an estimate that is not sound.
struct LowRankProduct : LowRankOp {
  using LowRankOp::LowRankOp;
  [[nodiscard]] std::string_view name() const override { return "low_rank_product"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] Effects effects() const override { return {.stateful = true}; }
};

}  // namespace tutti::ops
