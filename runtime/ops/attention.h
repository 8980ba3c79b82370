#pragma once

#include <cmath>

#include "runtime/graph/graph.h"

// Scaled dot-product self-attention, without its projections. At each step, qkv [N, T, 3 * width] holds the queries of
// all heads, then their keys, then their values. Keys at which mask [N, T] (i32) is 0 are left out.
//
// In the mask's place there may be a bias [N or 1, heads or 1, T or 1, T] in the master dtype, which is added to the
// scaled scores and gets no gradient. It may be -infinity. As in PyTorch's fused kernels, a query whose keys all have a
// finite bias so low that it swamps their scores gets too large a gradient.
namespace tutti::ops {

// A bias this low gives a key no weight beside one with a higher bias, so kernels may skip it.
inline constexpr float kHidingBias = -1e30F;

struct AttentionPass : Op {
  enum Input : std::uint8_t { kQkv, kMask, kY, kLogSums, kDy };

  std::int64_t heads;
  bool causal;

  AttentionPass(std::int64_t heads, bool causal) : heads(heads), causal(causal) {}
  [[nodiscard]] std::vector<std::string> describe() const override;
};

// qkv, mask or absent -> y [N, T, width], log_sums [N, heads, T]
//
// log_sums holds the logarithm of each softmax's denominator, from which the gradient recomputes the weights. It is
// never bf16. A query with no key gives zeros in both.
struct Attention : AttentionPass {
  using AttentionPass::AttentionPass;
  [[nodiscard]] std::string_view name() const override { return "attention"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
  void differentiate(Backward& backward, const Node& node, TensorId output_gradient) const override;
};

// qkv, mask or absent, y, log_sums, dy -> dqkv
struct AttentionGradient : AttentionPass {
  using AttentionPass::AttentionPass;
  [[nodiscard]] std::string_view name() const override { return "attention_gradient"; }
  [[nodiscard]] Signature infer(const GivenTypes& given) const override;
  [[nodiscard]] double flops(const Graph& graph, const Node& node) const override;
};

// They are 0 along an axis that the bias repeats over.
struct BiasStrides {
  std::int64_t sample = 0, head = 0, query = 0;

  [[nodiscard]] constexpr std::int64_t of_head(std::int64_t in_sample, std::int64_t index) const {
    return in_sample * sample + index * head;
  }
};

struct AttentionSizes {
  std::int64_t samples, steps, width, heads, head_width;
  bool causal;
  double scale;  // of the scores
  bool has_bias = false;
  BiasStrides bias;

  AttentionSizes(const AttentionPass& op, const Shape& qkv)
      : samples(qkv[0]),
        steps(qkv[1]),
        width(qkv[2] / 3),
        heads(op.heads),
        head_width(width / heads),
        causal(op.causal),
        scale(1 / std::sqrt(static_cast<double>(head_width))) {}

  // With the node's bias, if it has one.
  AttentionSizes(const Graph& graph, const Node& node);
};

// Rejects heads that do not divide the width.
TensorId attention(Graph& graph, TensorId qkv, TensorId mask, std::int64_t heads, bool causal);

}  // namespace tutti::ops
