#pragma once

#include <cudnn.h>

#include <functional>
#include <string>

#include "runtime/cuda/kernel_table.h"

// All of Tutti's use of cuDNN's graphs, through NVIDIA's front end. The tests have a stand-in for it.
namespace tutti::cuda {

struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  int architecture = 0;  // 90 for sm_90
  bool tf32 = false;
  bool deterministic = false;
  std::size_t most_workspace = 0;

  // With no handle, cuDNN plans for the GPU that this JSON describes. The kernels cannot run.
  std::string description{};  // NOLINT(readability-redundant-member-init): GCC warns of a missing initialiser
};

// Offers `take` cuDNN's kernels for a node, best first by its heuristics, for as long as it returns true. Gives cuDNN's
// reason if there are none.
//
// A convolution's pass overwrites its first output, and only the forward one has a bias. Attention is in 16 bits, and
// its mask or bias is as kernels/attention_mask.h passes it on.
std::string offer_engines(const CudnnTarget& target, const KernelRequest& request,
                          const std::function<bool(KernelPointer)>& take);

}  // namespace tutti::cuda
