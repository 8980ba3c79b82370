#pragma once

#include "runtime/cuda/kernel_table.h"
#include "runtime/ops/attention.h"

namespace tutti::cuda {

// [N or 1, heads or 1, T or 1, T], for an attention op with a padding mask or a bias.
inline Shape bias_shape(const NodeTypes& types) {
  const Shape& given = types.input(ops::AttentionPass::kMask).shape;
  return given.size() == 2 ? Shape{given[0], 1, 1, given[1]} : given;
}

// Such an op, from a kernel that takes a finite fp32 bias of that shape.
KernelPointer with_finite_bias(KernelPointer biased, const KernelRequest& request);

}  // namespace tutti::cuda
