#include "runtime/ops/linear.h"

#include "runtime/cuda/bias.h"
#include "runtime/cuda/matmul.h"

// A row-major matrix is its own transpose in column-major order, so each product here is the transpose of the op's.
namespace tutti::cuda {
namespace {

struct Sizes {
  std::int64_t rows, in, out;

  Sizes(const TensorType& y, const TensorType& weight)
      : rows(y.count() / weight.shape[0]), in(weight.shape[1]), out(weight.shape[0]) {}
};

KernelPointer plain_matmul(Libraries& libraries, const KernelRequest& request, const Product& product) {
  KernelPointer kernel = matmul(libraries, request, product, CUBLASLT_EPILOGUE_DEFAULT);
  if (!kernel) {
    reject("layer {}: {} in {} cannot run on this GPU: cuBLASLt has no algorithm for [{}, {}] times [{}, {}]",
           request.node.layer, request.node.op->name(), to_string(request.dtype()), product.n, product.k, product.k,
           product.m);
  }
  return kernel;
}

// The ReLU epilogue is max(x, 0), which may turn NaN into 0 and so hide a divergence. Tutti's own kernel does it.
KernelPointer forward(Libraries& libraries, const KernelRequest& request, bool relu) {
  const Sizes size(request.output(0), request.input(1));
  const Product product{size.out, size.rows, size.in, CUBLAS_OP_T, CUBLAS_OP_N};
  const bool has_bias = request.node.inputs[2] != kNoTensor;
  if (KernelPointer fused = has_bias ? matmul(libraries, request, product, CUBLASLT_EPILOGUE_BIAS) : nullptr) {
    return then_bias_and_relu(std::move(fused), request, false, relu);
  }
  return then_bias_and_relu(plain_matmul(libraries, request, product), request, has_bias, relu);
}

KernelPointer input_gradient(Libraries& libraries, const KernelRequest& request) {
  const Sizes size(request.input(0), request.input(1));
  return plain_matmul(libraries, request, {size.in, size.rows, size.out, CUBLAS_OP_N, CUBLAS_OP_N});
}

KernelPointer weight_gradient(Libraries& libraries, const KernelRequest& request) {
  const Sizes size(request.input(0), request.output(0));
  const Product product{size.in, size.out, size.rows, CUBLAS_OP_N, CUBLAS_OP_T};
  // The epilogue can only overwrite the bias gradient, and promises no order of summation.
  if (request.node.outputs[1] != kNoTensor && request.node.accumulates.none() && !libraries.deterministic) {
    if (KernelPointer fused = matmul(libraries, request, product, CUBLASLT_EPILOGUE_BGRADB)) return fused;
  }
  return then_bias_gradient(plain_matmul(libraries, request, product), request);
}

}  // namespace

KernelPointer prepare_linear(Libraries& libraries, const KernelRequest& request) {
  if (const auto* op = request.node.as<ops::Linear>()) return forward(libraries, request, op->relu);
  if (request.node.as<ops::LinearInputGradient>() != nullptr) return input_gradient(libraries, request);
  if (request.node.as<ops::LinearWeightGradient>() != nullptr) return weight_gradient(libraries, request);
  return nullptr;
}

}  // namespace tutti::cuda
