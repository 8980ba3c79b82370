#include "runtime/cuda/kernels/attention_mask.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/ops/attention.h"

namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;

// Finite, so that a running softmax gets past a block of nothing but padding.
constexpr float kLeftOut = -1e30F;

__global__ void write_bias(const std::int32_t* mask, float* bias, std::int64_t count) {
  for (std::int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) bias[i] = mask[i] != 0 ? 0 : kLeftOut;
}

// A query with no key has averaged the padding. A log sum of 0 then gives its keys no weight in the gradient.
__global__ void clear_lone_queries(const std::int32_t* mask, std::uint16_t* y, float* log_sums,
                                   ops::AttentionSizes size) {
  for (std::int64_t sample = blockIdx.x; sample < size.samples; sample += gridDim.x) {
    std::int64_t first_key = 0;
    while (first_key < size.steps && mask[sample * size.steps + first_key] == 0) ++first_key;
    const std::int64_t lone = size.causal || first_key == size.steps ? first_key : 0;
    for (std::int64_t i = threadIdx.x; i < lone * size.width; i += kBlockSize) {
      y[sample * size.steps * size.width + i] = 0;
    }
    for (std::int64_t i = threadIdx.x; i < lone * size.heads; i += kBlockSize) {
      log_sums[(sample * size.heads + i / lone) * size.steps + i % lone] = 0;
    }
  }
}

}  // namespace

KernelPointer with_mask_as_bias(KernelPointer biased, const KernelRequest& request) {
  const ops::AttentionSizes size(*request.node.as<Op>(), request.input(Op::kQkv).shape);
  const std::int64_t count = size.samples * size.steps;
  const std::size_t bias_bytes = round_up(count * sizeof(float), kAlignment);
  const std::size_t workspace_bytes = bias_bytes + biased->workspace_bytes();
  auto run = [=, biased = std::move(biased), is_forward = request.node.as<ops::Attention>() != nullptr,
              by_step = launch_for(request, count), by_sample = launch_for(request, size.samples * kBlockSize),
              changed = Operands{}](const Operands& operands) mutable {
    const auto* mask = operands.in<std::int32_t>(Op::kMask);
    by_step(write_bias, mask, reinterpret_cast<float*>(operands.workspace), count);
    changed = operands;
    changed.inputs[Op::kMask] = operands.workspace;
    changed.workspace += bias_bytes;
    biased->run(changed);
    if (is_forward) by_sample(clear_lone_queries, mask, operands.out<std::uint16_t>(0), operands.out<float>(1), size);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace tutti::cuda
