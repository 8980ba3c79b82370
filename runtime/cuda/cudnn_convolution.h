#pragma once

#include "runtime/cuda/libraries.h"
#include "runtime/ops/convolution.h"

namespace tutti::cuda {

enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

// One pass of a convolution without its bias. The shapes have two or three spatial axes, as cuDNN requires.
struct ConvolutionProblem {
  Pass pass;
  DType dtype;
  Shape x, weight, y;
  ops::Window window;
  std::int64_t groups;

  // All of the above in one list.
  [[nodiscard]] Shape key() const;

  // cuDNN's sizes and strides have 32 bits.
  [[nodiscard]] bool fits_cudnn() const;
};

// The problem's descriptors, and the calls that differ from pass to pass. Operands are those of the pass's op.
class CudnnConvolution {
 public:
  CudnnConvolution(const Libraries& libraries, const ConvolutionProblem& problem);

  // The permitted algorithms that fit the allowance, best first: timed on `trial`, or by heuristics if that is null.
  [[nodiscard]] std::vector<ConvolutionAlgorithm> candidates(const Operands* trial) const;

  [[nodiscard]] cudnnStatus_t launch(const ConvolutionAlgorithm& algorithm, const Operands& operands,
                                     bool accumulate) const;

 private:
  using TensorDescriptor = Handle<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
  using FilterDescriptor = Handle<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>;
  using WindowDescriptor = Handle<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>;

  template <class Body>
  auto with_calls(Body body) const;

  const Libraries& libraries_;
  Pass pass_;
  DType dtype_;
  cudnnMathType_t math_;
  TensorDescriptor x_, y_;
  FilterDescriptor weight_;
  WindowDescriptor window_;
};

}  // namespace tutti::cuda
