#pragma once

#include <deque>
#include <functional>

#include "runtime/cuda/libraries.h"

// As much of cuDNN's graph API as fused attention needs. Every call throws CudnnRefusal if cuDNN declines it.
namespace tutti::cuda {

class CudnnRefusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using CudnnDescriptor = Handle<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor>;

// Where a tensor's values are when a plan runs.
struct CudnnPlace {
  enum Kind : std::uint8_t { input, output, workspace, constant, nowhere };

  Kind kind = nowhere;
  std::size_t operand = 0;
  std::size_t offset = 0;
  float value = 0;
};

class CudnnGraph {
 public:
  using Axes = std::array<std::int64_t, 4>;

  struct Type {
    Axes sizes, strides;
    cudnnDataType_t values = CUDNN_DATA_FLOAT;

    [[nodiscard]] Type of(cudnnDataType_t other) const { return {sizes, strides, other}; }
    // With the last two axes swapped.
    [[nodiscard]] Type transposed() const;
  };

  struct Entry {
    Type type;
    CudnnPlace place;
    CudnnDescriptor descriptor;
  };
  using Tensor = const Entry*;

  static Type packed(const Axes& sizes);

  // With no place, it exists only within the fused kernel.
  Tensor tensor(const Type& type, const CudnnPlace& place = {});
  Tensor constant(float value);
  Tensor in_workspace(const Type& type);

  // Each gives `result`. Products and sums are taken in fp32.
  Tensor multiply(Tensor a, Tensor b, Tensor result);
  Tensor reduce(cudnnReduceTensorOp_t how, Tensor x, Tensor result);
  Tensor reshape(Tensor x, Tensor result);
  Tensor map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs, Tensor result,
             std::optional<std::int64_t> axis = {});

  // With a new result in fp32, shaped like the first input.
  Tensor map(cudnnPointwiseMode_t mode, const std::vector<Tensor>& inputs);

 private:
  friend class CudnnPlan;

  std::deque<Entry> tensors_;  // a tensor's id is its index plus 1
  std::vector<CudnnDescriptor> settings_, operations_;
  std::size_t workspace_bytes_ = 0;
};

// A graph, compiled for the GPU.
class CudnnPlan {
 public:
  // The best plan by cuDNN's heuristics that fits the allowance and that `accept` takes, or null.
  static std::shared_ptr<const CudnnPlan> choose(const Libraries& libraries, CudnnGraph graph,
                                                 const std::function<bool(Kernel&)>& accept);

  static KernelPointer kernel(std::shared_ptr<const CudnnPlan> plan);

 private:
  class Runner;

  cudnnHandle_t dnn_ = nullptr;
  CudnnGraph graph_;
  CudnnDescriptor finished_graph_, engine_, plan_;
  std::size_t engine_bytes_ = 0;
};

}  // namespace tutti::cuda
