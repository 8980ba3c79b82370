#include "runtime/cuda/matmul.h"

#include <algorithm>

namespace tutti::cuda {
namespace {

using Description = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

constexpr const char* kDescribe = "describe a product";
constexpr std::size_t kUsefulWorkspace = std::size_t{32} << 20U;  // what NVIDIA recommends from Hopper on
constexpr int kCandidates = 4;

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::f64 ? CUDA_R_64F : CUDA_R_32F;
}

cublasComputeType_t compute_type(DType dtype, bool tf32) {
  if (dtype == DType::f64) return CUBLAS_COMPUTE_64F;
  return dtype == DType::f32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// Of a matrix that is [rows, columns] after `operation`.
MatrixLayout packed(DType dtype, std::int64_t rows, std::int64_t columns, cublasOperation_t operation) {
  if (operation == CUBLAS_OP_T) std::swap(rows, columns);
  return create_handle<MatrixLayout>(kDescribe, cublasLtMatrixLayoutCreate, data_type(dtype), rows, columns, rows);
}

Preference make_preference(const Libraries& libraries, DType dtype) {
  auto preference = create_handle<Preference>(kDescribe, cublasLtMatmulPreferenceCreate);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value), kDescribe);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{std::min(usable_workspace(libraries), kUsefulWorkspace)});
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, std::uint32_t{kAlignment});
  }
  // The parts of a split sum are then added in a step of their own, and not rounded to bf16 first.
  if (libraries.deterministic || dtype == DType::bf16) {
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  return preference;
}

class Matmul : public Kernel {
 public:
  Matmul(Libraries& libraries, const KernelRequest& request, const Product& product, cublasLtEpilogue_t epilogue)
      : libraries_(libraries),
        dtype_(request.dtype()),
        accumulate_(request.node.accumulates[0]),
        epilogue_(epilogue),
        description_(create_handle<Description>(kDescribe, cublasLtMatmulDescCreate,
                                                compute_type(dtype_, libraries.tf32), data_type(master_dtype(dtype_)))),
        a_(packed(dtype_, product.m, product.k, product.on_a)),
        b_(packed(dtype_, product.k, product.n, product.on_b)),
        d_(packed(request.output(0).dtype, product.m, product.n, CUBLAS_OP_N)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, static_cast<std::int32_t>(product.on_a));
    set(CUBLASLT_MATMUL_DESC_TRANSB, static_cast<std::int32_t>(product.on_b));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, static_cast<std::uint32_t>(epilogue));
    // The heuristic reads the alignment from this address, and does not follow it.
    if (epilogue != CUBLASLT_EPILOGUE_DEFAULT) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{kAlignment});
  }

  // Takes the heuristic's best algorithm that runs. False if there is none.
  bool choose_algorithm(const NodeTypes& types) {
    std::array<cublasLtMatmulHeuristicResult_t, kCandidates> candidates{};
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        libraries_.blas.get(), description_.get(), a_.get(), b_.get(), d_.get(), d_.get(),
        make_preference(libraries_, dtype_).get(), kCandidates, candidates.data(), &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return false;
    check(status, "choose an algorithm");
    return std::any_of(candidates.begin(), candidates.begin() + count, [&](const auto& candidate) {
      if (candidate.state != CUBLAS_STATUS_SUCCESS) return false;
      choice_ = candidate;
      const std::optional<Trial> trial = make_trial(libraries_.memory, types, choice_.workspaceSize);
      return !trial || launch(trial->operands) == CUBLAS_STATUS_SUCCESS;
    });
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return with_room_to_align(choice_.workspaceSize); }

  void run(const Operands& operands) override { check(launch(operands), "multiply matrices"); }

 private:
  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(cublasLtMatmulDescSetAttribute(description_.get(), attribute, static_cast<const void*>(&value), sizeof value),
          kDescribe);
  }

  cublasStatus_t launch(const Operands& operands) {
    if (epilogue_ == CUBLASLT_EPILOGUE_BIAS) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.inputs[2]);
    if (epilogue_ == CUBLASLT_EPILOGUE_BGRADB) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.outputs[1]);
    std::byte* d = operands.outputs[0];
    return cublasLtMatmul(libraries_.blas.get(), description_.get(), scale_factor(dtype_, true), operands.inputs[1],
                          a_.get(), operands.inputs[0], b_.get(), scale_factor(dtype_, accumulate_), d, d_.get(), d,
                          d_.get(), &choice_.algo, aligned_workspace(operands), choice_.workspaceSize,
                          libraries_.stream);
  }

  Libraries& libraries_;
  DType dtype_;
  bool accumulate_;
  cublasLtEpilogue_t epilogue_;
  Description description_;
  MatrixLayout a_, b_, d_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

KernelPointer matmul(Libraries& libraries, const KernelRequest& request, const Product& product,
                     cublasLtEpilogue_t epilogue) {
  auto kernel = std::make_unique<Matmul>(libraries, request, product, epilogue);
  if (!kernel->choose_algorithm(request)) return nullptr;
  return kernel;
}

}  // namespace tutti::cuda
