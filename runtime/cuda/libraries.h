#pragma once

#include <map>
#include <set>
#include <string>

#include "runtime/cuda/cudnn/engines.h"
#include "runtime/cuda/handle.h"
#include "runtime/cuda/memory.h"

// What the kernels that call cuBLASLt and cuDNN share.
namespace tutti::cuda {

class Libraries {
 public:
  Libraries(Queues& queues, Memory& memory, const GpuOptions& options, int architecture, bool is_first_rank);

  [[nodiscard]] Queues& queues() const { return queues_; }
  [[nodiscard]] Memory& memory() const { return memory_; }
  [[nodiscard]] bool tf32() const { return tf32_; }
  [[nodiscard]] bool deterministic() const { return deterministic_; }
  [[nodiscard]] bool uses_graphs() const { return uses_graphs_; }
  [[nodiscard]] cublasLtHandle_t blas() const { return blas_.get(); }
  [[nodiscard]] CudnnTarget cudnn(const Node& node) const;

  // For a kernel on either of the two queues that run at once.
  [[nodiscard]] std::size_t usable_workspace() const;

  // Calls `choose` only for the first node of its op, types and `settings`: a model repeats its layers, and so do the
  // programs for training and validation.
  KernelPointer once_per_problem(const NodeTypes& types, const Shape& settings,
                                 const std::function<KernelPointer()>& choose);

  // For a node that was meant for cuDNN. The first rank says so, once for each op, dtype and reason.
  KernelPointer as_slow_kernel(const NodeTypes& types, KernelPointer kernel, const std::string& reason);

 private:
  using Blas = Handle<cublasLtHandle_t, cublasLtDestroy>;
  using Dnn = Handle<cudnnHandle_t, cudnnDestroy>;

  Queues& queues_;
  Memory& memory_;
  int architecture_;
  bool tf32_, deterministic_, uses_graphs_, is_first_rank_;
  Blas blas_ = create_handle<Blas>("start", cublasLtCreate);
  Dnn dnn_ = create_handle<Dnn>("start", cudnnCreate);
  Dnn side_dnn_ = create_handle<Dnn>("start", cudnnCreate);
  std::map<std::pair<std::string, Shape>, std::shared_ptr<Kernel>> chosen_;
  std::set<std::string> warnings_given_;
};

// Null for an op of another kind, and for attention that is too short to gain from cuDNN.
KernelPointer prepare_attention(Libraries& libraries, const KernelRequest& request);
KernelPointer prepare_linear(Libraries& libraries, const KernelRequest& request);
KernelPointer prepare_matmul(Libraries& libraries, const KernelRequest& request);
KernelPointer prepare_convolution(Libraries& libraries, const KernelRequest& request);

}  // namespace tutti::cuda
