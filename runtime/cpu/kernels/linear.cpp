#include "runtime/ops/linear.h"

#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/amx_product.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/skinny_gemm.h"
#include "runtime/cpu/sparse_gemm.h"
#include "runtime/passes/zeros.h"

namespace tutti::cpu {
namespace {

struct Sizes {
  std::int64_t rows, in, out;

  Sizes(const TensorType& y, const TensorType& weight)
      : rows(y.count() / weight.shape[0]), in(weight.shape[1]), out(weight.shape[0]) {}
};

// Gives the product's kernel, whose factors are the node's first two inputs.
template <class T>
KernelPointer multiplier(const KernelRequest& request, const DenseProduct& p) {
  void (*multiply)(const Product<T>&, std::byte* workspace) = gemm;
  std::size_t workspace_bytes = gemm_workspace_bytes();
  if constexpr (std::is_same_v<T, float>) {
    if (KernelPointer rounded = units_for(request) == Bf16Units::amx ? amx_product(p) : nullptr) return rounded;
    if (factors_for(request) == Factors::bf16) {
      multiply = bf16_gemm;
    } else if (sparse_gemm_pays(p.m, p.n, p.k) && is_rectified(request.graph, request.node.inputs[0])) {
      multiply = sparse_gemm;
      workspace_bytes = sparse_gemm_workspace_bytes();
    }
  }
  return make_kernel([=](const Operands& operands) { multiply(p.at<T>(operands), operands.workspace); },
                     workspace_bytes);
}

template <class T>
KernelPointer linear(const ops::Linear& op, const KernelRequest& request) {
  const Sizes size(request.output(0), request.input(1));
  return multiplier<T>(request, {.m = size.rows,
                                 .n = size.out,
                                 .k = size.in,
                                 .transposed_b = true,
                                 .bias = request.node.inputs[2] != kNoTensor,
                                 .relu = op.relu});
}

template <class T>
KernelPointer input_gradient(const ops::LinearInputGradient& /*op*/, const KernelRequest& request) {
  const Sizes size(request.input(0), request.input(1));
  return multiplier<T>(request, {.m = size.rows, .n = size.in, .k = size.out, .accumulate = request.node.adds_to(0)});
}

template <class T>
KernelPointer weight_gradient(const ops::LinearWeightGradient& /*op*/, const KernelRequest& request) {
  const Sizes size(request.input(0), request.output(0));
  KernelPointer product = multiplier<T>(
      request,
      {.m = size.out, .n = size.in, .k = size.rows, .transposed_a = true, .accumulate = request.node.adds_to(0)});
  const std::size_t workspace_bytes = product->workspace_bytes();
  auto run = [rows = size.rows, product = std::move(product), adds = request.node.adds_to(1),
              strips = ChannelStrips<T>(size.out)](const Operands& operands) mutable {
    if (T* dbias = operands.out<T>(1)) strips.sum_into(dbias, operands.in<T>(0), rows, adds);
    product->run(operands);
  };
  return make_kernel(std::move(run), workspace_bytes);
}

}  // namespace

// Channels-last, an image is a row for each pixel, and its weight the linear op's.
KernelPointer pointwise_convolution(const ConvolutionProblem& problem, const KernelRequest& request) {
  if (problem.pass == ConvolutionProblem::Pass::input_gradient) return input_gradient<float>({}, request);
  if (problem.pass == ConvolutionProblem::Pass::weight_gradient) return weight_gradient<float>({}, request);
  ops::Linear op;
  op.relu = problem.relu;
  return linear<float>(op, request);
}

void add_linear_kernels(KernelTable& table) {
  table.add<ops::Linear>(linear<float>, linear<double>);
  table.add<ops::LinearInputGradient>(input_gradient<float>, input_gradient<double>);
  table.add<ops::LinearWeightGradient>(weight_gradient<float>, weight_gradient<double>);
}

}  // namespace tutti::cpu
