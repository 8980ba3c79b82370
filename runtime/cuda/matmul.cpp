#include "runtime/cuda/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/cuda/workspace.h"

namespace tutti::cuda {
namespace {

using Description = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr const char* kDescribe = "describe a product";
constexpr std::size_t kUsefulWorkspace = std::size_t{32} << 20U;  // what NVIDIA recommends from Hopper on
constexpr int kCandidates = 8;
constexpr unsigned kUsesAuxiliary = CUBLASLT_EPILOGUE_GELU_AUX ^ CUBLASLT_EPILOGUE_GELU;  // a bit of an epilogue

cudaDataType_t data_type(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
  return dtype == DType::f64 ? CUDA_R_64F : CUDA_R_32F;
}

cublasComputeType_t compute_type(DType dtype, bool tf32) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// Of a matrix that is [rows, columns] after `operation`.
MatrixLayout packed(DType dtype, std::int64_t rows, std::int64_t columns, cublasOperation_t operation,
                    std::int32_t batch) {
  if (operation == CUBLAS_OP_T) std::swap(rows, columns);
  auto layout =
      create_handle<MatrixLayout>(kDescribe, cublasLtMatrixLayoutCreate, data_type(dtype), rows, columns, rows);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    check(cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof value), kDescribe);
  };
  if (batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return layout;
}

Preference make_preference(const Libraries& libraries, DType dtype) {
  auto preference = create_handle<Preference>(kDescribe, cublasLtMatmulPreferenceCreate);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value), kDescribe);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      std::uint64_t{std::min(libraries.usable_workspace(), kUsefulWorkspace)});
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, std::uint32_t{kAlignment});
  }
  // The parts of a split sum are then added in a step of their own, and not rounded to 16 bits first.
  if (libraries.deterministic() || is_half(dtype)) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return preference;
}

// An alpha or a beta, which is a double for fp64 and else a float.
const void* scale_factor(DType dtype, bool is_one) {
  static constexpr std::array kDoubles{0.0, 1.0};
  static constexpr std::array kFloats{0.0F, 1.0F};
  const std::size_t index = is_one ? 1 : 0;
  return dtype == DType::f64 ? static_cast<const void*>(&kDoubles.at(index)) : &kFloats.at(index);
}

class Matmul {
 public:
  Matmul(Libraries& libraries, const KernelRequest& request, const Product& product, cublasLtEpilogue_t epilogue)
      : libraries_(libraries),
        stream_(request.stream),
        dtype_(request.dtype()),
        accumulate_(request.node.accumulates[0]),
        epilogue_(epilogue),
        description_(create_handle<Description>(kDescribe, cublasLtMatmulDescCreate,
                                                compute_type(dtype_, libraries.tf32()),
                                                data_type(master_dtype(dtype_)))),
        a_(packed(dtype_, product.m, product.k, product.on_a, product.batch)),
        b_(packed(dtype_, product.k, product.n, product.on_b, product.batch)),
        d_(packed(request.output(0).dtype, product.m, product.n, CUBLAS_OP_N, product.batch)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, static_cast<std::int32_t>(product.on_a));
    set(CUBLASLT_MATMUL_DESC_TRANSB, static_cast<std::int32_t>(product.on_b));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, static_cast<std::uint32_t>(epilogue));
    // The heuristic reads the alignment from this address, and does not follow it.
    if (epilogue != CUBLASLT_EPILOGUE_DEFAULT) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{kAlignment});
    if ((epilogue & kUsesAuxiliary) != 0) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, std::uintptr_t{kAlignment});
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, product.m);
    }
  }

  [[nodiscard]] std::vector<cublasLtMatmulHeuristicResult_t> algorithms() const {
    std::vector<cublasLtMatmulHeuristicResult_t> found(kCandidates);
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(libraries_.blas(), description_.get(), a_.get(), b_.get(), d_.get(), d_.get(),
                                       make_preference(libraries_, dtype_).get(), kCandidates, found.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
    check(status, "choose an algorithm");
    found.resize(count);
    std::erase_if(found, [](const auto& algorithm) { return algorithm.state != CUBLAS_STATUS_SUCCESS; });
    return found;
  }

  void run(const cublasLtMatmulHeuristicResult_t& algorithm, const Operands& operands) {
    if ((epilogue_ & CUBLASLT_EPILOGUE_BIAS) != 0) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.inputs[2]);
    if (epilogue_ == CUBLASLT_EPILOGUE_BGRADB) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.outputs[1]);
    const std::byte* other = operands.inputs.size() > 3 ? operands.inputs[3] : nullptr;
    if ((epilogue_ & kUsesAuxiliary) != 0) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
          other != nullptr ? std::exchange(other, nullptr) : operands.outputs[1]);
    }
    std::byte* d = operands.outputs[0];
    check(cublasLtMatmul(libraries_.blas(), description_.get(), scale_factor(dtype_, true), operands.inputs[1],
                         a_.get(), operands.inputs[0], b_.get(), scale_factor(dtype_, accumulate_ || other != nullptr),
                         other != nullptr ? other : d, d_.get(), d, d_.get(), &algorithm.algo,
                         aligned_workspace(operands), algorithm.workspaceSize, stream_),
          "multiply matrices");
  }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(description_.get(), attribute, static_cast<const void*>(&value), sizeof value),
          kDescribe);
  }

  Libraries& libraries_;
  cudaStream_t stream_;
  DType dtype_;
  bool accumulate_;
  cublasLtEpilogue_t epilogue_;
  Description description_;
  MatrixLayout a_, b_, d_;
};

}  // namespace

std::vector<KernelPointer> matmuls(Libraries& libraries, const KernelRequest& request, const Product& product,
                                   cublasLtEpilogue_t epilogue) {
  const auto matmul = std::make_shared<Matmul>(libraries, request, product, epilogue);
  std::vector<KernelPointer> kernels;
  for (const cublasLtMatmulHeuristicResult_t& algorithm : matmul->algorithms()) {
    kernels.push_back(make_kernel([=](const Operands& operands) { matmul->run(algorithm, operands); },
                                  with_room_to_align(algorithm.workspaceSize)));
  }
  return kernels;
}

}  // namespace tutti::cuda
