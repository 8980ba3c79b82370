#pragma once

#include <algorithm>
#include <bitset>
#include <string>

#include "runtime/cpu/kernel_table.h"
#include "runtime/ops/window.h"

namespace tutti::cpu {

// One pass of a convolution, whose kernel takes the operands that its op lists.
struct ConvolutionProblem {
  enum class Pass : std::uint8_t { forward, input_gradient, weight_gradient };

  Pass pass;
  Shape x, weight, y;
  ops::Window window;
  std::int64_t groups;
  bool bias = false;
  bool relu = false;
  std::bitset<8> accumulates;
  bool rounds_factors = false;  // to bf16, which only oneDNN does

  [[nodiscard]] bool is_pointwise() const {
    return element_count(window.kernel) == 1 && element_count(window.stride) == 1 &&
           std::ranges::max(window.padding) == 0 && groups == 1;
  }
};

// Of a node whose op is a ConvolutionPass.
ConvolutionProblem convolution_problem(const NodeTypes& types);

// fp32 only. Null where oneDNN has nothing but its slow reference code, or a faulty kernel.
KernelPointer onednn_convolution(const ConvolutionProblem& problem);
std::string onednn_version();

// fp32 only. Null for groups, and for planes too large to copy.
KernelPointer direct_weight_gradient(const ConvolutionProblem& problem);

// Whether that is faster than oneDNN.
bool direct_weight_gradient_pays(const ConvolutionProblem& problem);

// fp32 only. Null unless it is 3x3 or 5x5 with no stride, dilation or groups, and has channels in multiples of 16.
KernelPointer winograd_convolution(const ConvolutionProblem& problem);

// Whether that takes it, and is faster than multiplying directly.
bool winograd_pays(const ConvolutionProblem& problem);

// fp32 only. Null unless each channel has one filter of its own.
KernelPointer depthwise_convolution(const ConvolutionProblem& problem);

// fp32 only, and only if it is_pointwise().
KernelPointer pointwise_convolution(const ConvolutionProblem& problem, const KernelRequest& request);

// The general path, on gemm().
KernelPointer im2col_convolution(const ConvolutionProblem& problem, DType dtype);

}  // namespace tutti::cpu
