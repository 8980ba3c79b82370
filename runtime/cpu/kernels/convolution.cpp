#include "runtime/cpu/kernels/convolution.h"

#include "runtime/ops/convolution.h"

namespace tutti::cpu {
namespace {

using Pass = ConvolutionProblem::Pass;

KernelPointer choose_kernel(const ConvolutionProblem& problem, DType dtype) {
  KernelPointer kernel = dtype == DType::f32 ? onednn_convolution(problem) : nullptr;
  return kernel ? std::move(kernel) : im2col_convolution(problem, dtype);
}

KernelPointer forward(const ops::Convolution& op, const KernelRequest& r) {
  return choose_kernel({Pass::forward, r.input(0).shape, r.input(1).shape, r.output(0).shape, op.window, op.groups,
                        r.node.inputs[2] != kNoTensor, op.relu, r.node.accumulates},
                       r.dtype());
}

KernelPointer input_gradient(const ops::ConvolutionInputGradient& op, const KernelRequest& r) {
  return choose_kernel({Pass::input_gradient, r.output(0).shape, r.input(1).shape, r.input(0).shape, op.window,
                        op.groups, false, false, r.node.accumulates},
                       r.dtype());
}

KernelPointer weight_gradient(const ops::ConvolutionWeightGradient& op, const KernelRequest& r) {
  return choose_kernel({Pass::weight_gradient, r.input(1).shape, r.output(0).shape, r.input(0).shape, op.window,
                        op.groups, r.node.outputs[1] != kNoTensor, false, r.node.accumulates},
                       r.dtype());
}

}  // namespace

void add_convolution_kernels(KernelTable& table) {
  table.add<ops::Convolution>(forward, forward);
  table.add<ops::ConvolutionInputGradient>(input_gradient, input_gradient);
  table.add<ops::ConvolutionWeightGradient>(weight_gradient, weight_gradient);
}

}  // namespace tutti::cpu
