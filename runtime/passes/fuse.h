#pragma once

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"

namespace tutti {

// Before differentiation: folds ReLUs and residual sums into their neighbours, to save passes over memory. Of the
// tensors that nodes produce, only `output` is sure to remain.
void fuse_forward(Graph& graph, TensorId output);

// A batch norm that has gone into the layer before it. Whoever holds the weights must multiply those of each output
// channel by gain = scale / sqrt(variance + eps), and replace `shift` by shift + (bias - mean) * gain.
struct FoldedNorm {
  Tensor weight;
  std::optional<Tensor> bias;
  Tensor scale, shift, mean, variance;
  double eps = 0;
  std::int64_t transposed_groups = 0;  // above 0 if the weight is [in, out / groups, ...]
};

// For inference, before fuse_forward: removes each batch norm that follows a convolution or a linear layer.
std::vector<FoldedNorm> fold_batch_norms(Graph& graph);

// After differentiation: where two gradients are summed, has the second's kernel add to the first.
void fuse_accumulation(Graph& graph);

// After differentiation: a linear layer's 16-bit product writes its parameters' fp32 gradients itself, with no cast.
void fuse_gradient_casts(Graph& graph);

// After the other fusions, for a GPU: joins a linear op's product and the residual sum or tanh GELU that comes next.
void fuse_epilogues(Graph& graph);

// Before differentiation: if a 16-bit linear layer gives `logits`, it gets more units, with weights of zero, until its
// rows suit the tensor cores. The loss must be told the true number of classes. Gives the new logits.
TensorId pad_classes(Graph& graph, TensorId logits);

}  // namespace tutti
