#pragma once

#include "runtime/cuda/cudnn_graph.h"
#include "runtime/ops/attention.h"

// The two attention ops in bf16 and without a padding mask, as graphs that cuDNN runs as fused kernels.
namespace tutti::cuda {

// Within the sizes that NVIDIA lists for every GPU from sm_80 on, for this version of cuDNN.
bool suits_cudnn(const ops::AttentionSizes& size);

CudnnGraph attention_graph(const ops::AttentionSizes& size);
CudnnGraph attention_gradient_graph(const ops::AttentionSizes& size);

}  // namespace tutti::cuda
