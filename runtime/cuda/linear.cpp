#include "runtime/cuda/linear.h"

#include <utility>

#include "runtime/cuda/bias.h"
#include "runtime/cuda/matmul.h"
#include "runtime/cuda/trial.h"
#include "runtime/device/separate_epilogue.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/epilogue.h"
#include "runtime/ops/linear.h"
#include "runtime/ops/matmul.h"

namespace tutti::cuda {
namespace {

// A row-major matrix is its own transpose in column-major order, so each product is the transpose of the op's.
Product product_of(const NodeTypes& types, Pass pass) {
  const Shape& weight = (pass == Pass::weight_gradient ? types.output(0) : types.input(1)).shape;
  const std::int64_t out = weight[0];
  const std::int64_t in = weight[1];
  const std::int64_t rows = types.input(0).count() / (pass == Pass::forward ? in : out);
  if (pass == Pass::forward) return {out, rows, in, CUBLAS_OP_T, CUBLAS_OP_N};
  if (pass == Pass::input_gradient) return {in, rows, out, CUBLAS_OP_N, CUBLAS_OP_N};
  return {in, out, rows, CUBLAS_OP_N, CUBLAS_OP_T};
}

// The epilogue can only overwrite the bias gradient, in the product's dtype, and promises no order of summation.
bool can_fuse_bias_gradient(const Libraries& libraries, const NodeTypes& types) {
  return types.node.outputs[1] != kNoTensor && types.node.accumulates.none() && !libraries.deterministic() &&
         types.output(1).dtype == types.output(0).dtype;
}

KernelPointer choose_with_epilogue(Libraries& libraries, const KernelRequest& request,
                                   const ops::ProductWithEpilogue& op) {
  const Node second = op.epilogue_node(request.node);
  const bool is_gradient = second.as<ops::ActivationGradient>() != nullptr;
  unsigned epilogue = request.node.inputs[ops::ProductWithEpilogue::kBias] != kNoTensor ? CUBLASLT_EPILOGUE_BIAS : 0;
  if (second.as<ops::Activation>() != nullptr) {
    epilogue |= request.node.outputs[1] != kNoTensor ? CUBLASLT_EPILOGUE_GELU_AUX : CUBLASLT_EPILOGUE_GELU;
  }
  if (epilogue == 0) epilogue = is_gradient ? CUBLASLT_EPILOGUE_DGELU : CUBLASLT_EPILOGUE_DEFAULT;
  std::vector<KernelPointer> candidates =
      matmuls(libraries, request, product_of(request, is_gradient ? Pass::input_gradient : Pass::forward),
              static_cast<cublasLtEpilogue_t>(epilogue));
  candidates.push_back(with_separate_epilogue(request.device, request));
  return best_of(libraries, request, std::move(candidates), true);
}

[[noreturn]] void refuse_product(const NodeTypes& types, const Product& product) {
  reject("layer {}: {} in {} cannot run on this GPU: cuBLASLt has no algorithm for [{}, {}] times [{}, {}]",
         types.node.layer, types.node.op->name(), to_string(types.dtype()), product.n, product.k, product.k, product.m);
}

}  // namespace

std::vector<KernelPointer> linear_candidates(Libraries& libraries, const KernelRequest& request, Pass pass, bool relu) {
  std::vector<KernelPointer> candidates;
  const auto add = [&](cublasLtEpilogue_t epilogue, const auto& finish) {
    for (KernelPointer& product : matmuls(libraries, request, product_of(request, pass), epilogue)) {
      candidates.push_back(finish(std::move(product)));
    }
  };
  const auto as_is = [](KernelPointer product) { return product; };
  if (pass == Pass::input_gradient) {
    add(CUBLASLT_EPILOGUE_DEFAULT, as_is);
  } else if (pass == Pass::weight_gradient) {
    add(CUBLASLT_EPILOGUE_DEFAULT,
        [&](KernelPointer product) { return then_bias_gradient(std::move(product), request); });
    if (can_fuse_bias_gradient(libraries, request)) add(CUBLASLT_EPILOGUE_BGRADB, as_is);
  } else {
    const auto then = [&](bool add_bias) {
      return [&, add_bias](KernelPointer product) {
        return then_bias_and_relu(std::move(product), request, add_bias, relu);
      };
    };
    const bool has_bias = request.node.inputs[2] != kNoTensor;
    if (has_bias) add(CUBLASLT_EPILOGUE_BIAS, then(false));
    if (candidates.empty()) add(CUBLASLT_EPILOGUE_DEFAULT, then(has_bias));
    if (relu) add(has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU, as_is);
  }
  return candidates;
}

KernelPointer prepare_linear(Libraries& libraries, const KernelRequest& request) {
  if (const auto* op = request.node.as<ops::ProductWithEpilogue>()) {
    return libraries.once_per_problem(request, {}, [&] { return choose_with_epilogue(libraries, request, *op); });
  }
  const auto* forward = request.node.as<ops::Linear>();
  const bool is_of_input = request.node.as<ops::LinearInputGradient>() != nullptr;
  if (forward == nullptr && !is_of_input && request.node.as<ops::LinearWeightGradient>() == nullptr) return nullptr;
  const Pass pass = forward != nullptr ? Pass::forward : (is_of_input ? Pass::input_gradient : Pass::weight_gradient);
  const bool relu = forward != nullptr && forward->relu;
  return libraries.once_per_problem(request, {relu ? 1 : 0}, [&] {
    KernelPointer kernel = best_of(libraries, request, linear_candidates(libraries, request, pass, relu), relu);
    if (kernel) return kernel;
    refuse_product(request, product_of(request, pass));
  });
}

KernelPointer prepare_matmul(Libraries& libraries, const KernelRequest& request) {
  const auto* op = request.node.as<ops::MatMul>();
  if (op == nullptr) return nullptr;
  const ops::MatMulSizes size(*op, request.input(0).shape, request.input(1).shape);
  if (!std::in_range<std::int32_t>(size.batch)) {
    reject("layer {}: a GPU multiplies fewer than 2^31 matrices at once, not {}", request.node.layer, size.batch);
  }
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const Product product{size.n,
                        size.m,
                        size.k,
                        operation(op->transposed_b),
                        operation(op->transposed_a),
                        static_cast<std::int32_t>(size.batch)};
  return libraries.once_per_problem(request, {product.on_a, product.on_b}, [&] {
    KernelPointer kernel = best_of(libraries, request, matmuls(libraries, request, product, CUBLASLT_EPILOGUE_DEFAULT));
    if (kernel) return kernel;
    refuse_product(request, product);
  });
}

}  // namespace tutti::cuda
