#pragma once

#include "runtime/ops/strided.h"

// Matrix products of strided values, in `dtype`. Each takes the fastest op that its operands' strides allow.
namespace tutti::ops {

// [m, k] times [k, n] plus a bias [n], or [batch, m, k] times [batch, k, n].
Strided matmul(StridedBuilder& builder, const Strided& a, const Strided& b, const std::optional<Strided>& bias,
               DType dtype);

struct AttentionOperands {
  Strided q, k, v;  // [batch, heads, steps, width]; neighbouring heads of q may share one of k and v
  std::optional<Strided> bias;
  double scale;
  bool causal;
};

Strided attention(StridedBuilder& builder, const AttentionOperands& operands, DType dtype);

}  // namespace tutti::ops
