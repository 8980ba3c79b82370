#include "runtime/cuda/kernels/attention_mask.h"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/ops/access.h"

namespace tutti::cuda {
namespace {

using Op = ops::AttentionPass;

__device__ float as_bias(std::int32_t is_real) { return is_real != 0 ? 0 : -INFINITY; }
__device__ float as_bias(float bias) { return bias; }

// A warp takes a row, and finds its first key. The bias is finite so that a running softmax gets past a block of
// nothing but padding.
template <class Given>
__global__ void write_bias(const std::byte* given, float* bias, std::int32_t* first_keys, std::int64_t rows,
                           int steps) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  for (std::int64_t row = thread_in_grid() / kWarpSize; row < rows; row += threads_in_grid() / kWarpSize) {
    int first = steps;
    for (int key = lane; key < steps; key += kWarpSize) {
      const float term = as_bias(reinterpret_cast<const Given*>(given)[row * steps + key]);
      bias[row * steps + key] = term < ops::kHidingBias ? ops::kHidingBias : term;
      if (term != -INFINITY && key < first) first = key;
    }
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
      first = std::min(first, from_partner(first, distance));
    if (lane == 0) first_keys[row] = first;
  }
}

// A query with no key has averaged the padding. A log sum of 0 then gives its keys no weight in the gradient.
__global__ void clear_lone_queries(const std::int32_t* first_keys, ops::BiasStrides rows, std::uint16_t* y,
                                   float* log_sums, ops::AttentionSizes size) {
  for (std::int64_t i = thread_in_grid(); i < size.samples * size.heads * size.steps; i += threads_in_grid()) {
    const std::int64_t query = i % size.steps;
    const std::int64_t head = i / size.steps % size.heads;
    const std::int64_t sample = i / size.steps / size.heads;
    if (first_keys[rows.of_head(sample, head) + query * rows.query] < (size.causal ? query + 1 : size.steps)) continue;
    log_sums[i] = 0;
    std::uint16_t* own = y + (sample * size.steps + query) * size.width + head * size.head_width;
    for (std::int64_t column = 0; column < size.head_width; ++column) own[column] = 0;
  }
}

}  // namespace

KernelPointer with_finite_bias(KernelPointer biased, const KernelRequest& request) {
  const ops::AttentionSizes size(request.graph, request.node);
  const Shape shape = bias_shape(request);
  const Shape strides = ops::dense_access({shape.begin(), shape.end() - 1}).strides;
  const std::int64_t rows = element_count(shape) / size.steps;
  const std::size_t bias_bytes = round_up(element_count(shape) * sizeof(float), kAlignment);
  const std::size_t own_bytes = bias_bytes + round_up(rows * sizeof(std::int32_t), kAlignment);
  const std::size_t workspace_bytes = own_bytes + biased->workspace_bytes();
  auto run = [=, biased = std::move(biased), is_forward = request.node.as<ops::Attention>() != nullptr,
              by_row = launch_for(request, rows * kWarpSize),
              by_query = launch_for(request, size.samples * size.heads * size.steps),
              changed = Operands{}](const Operands& operands) mutable {
    auto* first_keys = reinterpret_cast<std::int32_t*>(operands.workspace + bias_bytes);
    by_row(size.has_bias ? write_bias<float> : write_bias<std::int32_t>, operands.inputs[Op::kMask],
           reinterpret_cast<float*>(operands.workspace), first_keys, rows, static_cast<int>(size.steps));
    changed = operands;
    changed.inputs[Op::kMask] = operands.workspace;
    changed.workspace += own_bytes;
    biased->run(changed);
    if (!is_forward) return;
    by_query(clear_lone_queries, first_keys, ops::BiasStrides{strides[0], strides[1], strides[2]},
             operands.out<std::uint16_t>(0), operands.out<float>(1), size);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace tutti::cuda
