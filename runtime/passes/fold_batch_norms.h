#pragma once

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

// A batch norm that has gone into the layer before it. Whoever holds the weights must multiply those of each output
// channel by gain = scale / sqrt(variance + eps), and replace `shift` by shift + (bias - mean) * gain.
struct FoldedNorm {
  Tensor weight;
  std::optional<Tensor> bias;
  Tensor scale, shift, mean, variance;
  double eps = 0;
  std::int64_t transposed_groups = 0;  // above 0 if the weight is [in, out / groups, ...]
};

// For inference, before fusion: removes each batch norm that alone reads a convolution's or a linear layer's result.
// The `kept` tensors, such as the model's outputs, remain.
std::vector<FoldedNorm> fold_batch_norms(Graph& graph, const std::vector<TensorId>& kept);

}  // namespace tutti
