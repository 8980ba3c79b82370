#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/cuda/handle.h"
#include "runtime/cuda/kernel_table.h"
#include "runtime/cuda/memory.h"

// What the kernels that call cuBLASLt and cuDNN share.
namespace tutti::cuda {

class CudnnPlan;

struct ConvolutionAlgorithm {
  int id;
  std::size_t workspace_bytes;
};

struct Libraries {
  using Blas = Handle<cublasLtHandle_t, cublasLtDestroy>;
  using Dnn = Handle<cudnnHandle_t, cudnnDestroy>;

  Memory& memory;
  cudaStream_t stream;
  bool tf32;
  bool deterministic;
  bool is_first_rank;
  Blas blas = create_handle<Blas>("start", cublasLtCreate);
  Dnn dnn = create_handle<Dnn>("start", cudnnCreate);

  // By problem, since the programs for training and validation hold the same layers. Empty where cuDNN has none.
  // NOLINTBEGIN(readability-redundant-member-init): without them, GCC warns of missing initialisers
  std::map<Shape, std::optional<ConvolutionAlgorithm>> convolution_algorithms{};
  std::map<Shape, std::shared_ptr<const CudnnPlan>> attention_plans{};
  std::set<std::string> warnings_given{};
  // NOLINTEND(readability-redundant-member-init)
};

// Null for an op of another kind, and for attention that is left to Tutti's own kernels.
KernelPointer prepare_attention(Libraries& libraries, const KernelRequest& request);
KernelPointer prepare_linear(Libraries& libraries, const KernelRequest& request);
KernelPointer prepare_convolution(Libraries& libraries, const KernelRequest& request);

// For a node that was meant for cuDNN. The first rank says so, once for each layer, op and dtype.
KernelPointer as_slow_kernel(Libraries& libraries, const NodeTypes& types, KernelPointer kernel);

// The libraries want their workspace aligned more strictly than Tutti's tensors are.
inline constexpr std::size_t kLibraryAlignment = 256;

inline std::size_t with_room_to_align(std::size_t bytes) { return bytes == 0 ? 0 : bytes + kLibraryAlignment; }

inline std::size_t usable_workspace(const Libraries& libraries) {
  return std::max(libraries.memory.workspace_allowance(), kLibraryAlignment) - kLibraryAlignment;
}

inline std::byte* aligned_workspace(const Operands& operands) {
  const auto address = reinterpret_cast<std::uintptr_t>(operands.workspace);
  return operands.workspace + (round_up<std::uintptr_t>(address, kLibraryAlignment) - address);
}

// A library's alpha or beta, which is a double for fp64 and else a float.
inline const void* scale_factor(DType dtype, bool is_one) {
  static constexpr std::array kDoubles{0.0, 1.0};
  static constexpr std::array kFloats{0.0F, 1.0F};
  const std::size_t index = is_one ? 1 : 0;
  return dtype == DType::f64 ? static_cast<const void*>(&kDoubles.at(index)) : &kFloats.at(index);
}

// Zeroed spare operands for a node, on which an algorithm runs before training. That times it, shows that it works,
// and has the library load its code outside a capture.
struct Trial {
  DeviceMemory memory;
  Operands operands;
};

// Empty if the memory has no room.
std::optional<Trial> make_trial(Memory& memory, const NodeTypes& types, std::size_t workspace_bytes);

}  // namespace tutti::cuda
