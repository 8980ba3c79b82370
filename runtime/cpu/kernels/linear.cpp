#include "runtime/ops/linear.h"

#include "runtime/cpu/channel_strips.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/kernels/convolution.h"
#include "runtime/cpu/sparse_gemm.h"
#include "runtime/passes/zeros.h"

namespace tutti::cpu {
namespace {

struct Sizes {
  std::int64_t rows, in, out;

  Sizes(const TensorType& y, const TensorType& weight)
      : rows(y.count() / weight.shape[0]), in(weight.shape[1]), out(weight.shape[0]) {}
};

// For a product [m, k] times [k, n], whose left factor is the node's first input.
template <class T>
struct Multiplier {
  void (*multiply)(const Product<T>&, std::byte* workspace) = gemm;
  std::size_t workspace_bytes = gemm_workspace_bytes();

  Multiplier(const KernelRequest& request, std::int64_t m, std::int64_t n, std::int64_t k) {
    if constexpr (std::is_same_v<T, float>) {
      if (!sparse_gemm_pays(m, n, k) || !is_rectified(request.graph, request.node.inputs[0])) return;
      multiply = sparse_gemm;
      workspace_bytes = sparse_gemm_workspace_bytes();
    }
  }
};

template <class T>
KernelPointer linear(const ops::Linear& op, const KernelRequest& request) {
  const Sizes size(request.output(0), request.input(1));
  const Multiplier<T> by(request, size.rows, size.out, size.in);
  const auto run = [size, by, relu = op.relu](const Operands& operands) {
    const Matrix<T> x{operands.in<T>(0), size.in};
    const Matrix<T> weight{operands.in<T>(1), size.in};
    T* y = operands.out<T>(0);
    by.multiply(
        Product<T>{size.rows, size.out, size.in, x, weight.transposed(), y, size.out, false, operands.in<T>(2), relu},
        operands.workspace);
  };
  return make_kernel(run, by.workspace_bytes);
}

template <class T>
KernelPointer input_gradient(const ops::LinearInputGradient& /*op*/, const KernelRequest& request) {
  const Sizes size(request.input(0), request.input(1));
  const Multiplier<T> by(request, size.rows, size.in, size.out);
  const auto run = [size, by, accumulates = request.node.accumulates](const Operands& operands) {
    const Matrix<T> dy{operands.in<T>(0), size.out};
    const Matrix<T> weight{operands.in<T>(1), size.in};
    by.multiply(Product<T>{size.rows, size.in, size.out, dy, weight, operands.out<T>(0), size.in, accumulates[0]},
                operands.workspace);
  };
  return make_kernel(run, by.workspace_bytes);
}

template <class T>
KernelPointer weight_gradient(const ops::LinearWeightGradient& /*op*/, const KernelRequest& request) {
  const Sizes size(request.input(0), request.output(0));
  const Multiplier<T> by(request, size.out, size.in, size.rows);
  auto run = [size, by, accumulates = request.node.accumulates,
              strips = ChannelStrips<T>(size.out)](const Operands& operands) mutable {
    const Matrix<T> dy{operands.in<T>(0), size.out};
    const Matrix<T> x{operands.in<T>(1), size.in};
    if (T* dbias = operands.out<T>(1)) strips.sum_into(dbias, dy.data, size.rows, accumulates[1]);
    by.multiply(
        Product<T>{size.out, size.in, size.rows, dy.transposed(), x, operands.out<T>(0), size.in, accumulates[0]},
        operands.workspace);
  };
  return make_kernel(std::move(run), by.workspace_bytes);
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
