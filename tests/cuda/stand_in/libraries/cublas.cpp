#include <cublasLt.h>

#include <algorithm>

#include "tests/cuda/stand_in/libraries/gpu.h"

// The descriptors are the real library's. In fp64 there are no epilogues here, so that Tutti's fallbacks run too.
namespace tutti::stand_in {
namespace {

template <class Value, class Getter, class Descriptor, class Attribute>
Value read(Getter getter, Descriptor descriptor, Attribute attribute) {
  Value value{};
  std::size_t written = 0;
  require(getter(descriptor, attribute, static_cast<void*>(&value), sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
          "cuBLASLt can read its descriptor");
  return value;
}

template <class Value>
Value read(cublasLtMatmulDesc_t descriptor, cublasLtMatmulDescAttributes_t attribute) {
  return read<Value>(cublasLtMatmulDescGetAttribute, descriptor, attribute);
}

// After its transposition, if any.
struct Matrix {
  DType dtype;
  std::size_t rows, columns;
  std::size_t row_step = 1;
  std::size_t column_step;
  std::size_t batch, batch_bytes;

  explicit Matrix(cublasLtMatrixLayout_t layout, std::int32_t operation = CUBLAS_OP_N) {
    const auto getter = cublasLtMatrixLayoutGetAttribute;
    const auto type = read<std::uint32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    dtype = type == CUDA_R_64F ? DType::f64 : DType::f32;
    if (type == CUDA_R_16BF || type == CUDA_R_16F) dtype = type == CUDA_R_16BF ? DType::bf16 : DType::f16;
    rows = read<std::uint64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = read<std::uint64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_COLS);
    column_step = read<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_LD);
    require(
        read<std::int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL && column_step == rows,
        "matrices are packed and column-major");
    batch = read<std::int32_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    batch_bytes = read<std::int64_t>(getter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) * size_of(dtype);
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }

  template <class Void>
  [[nodiscard]] Void* member(Void* start, std::size_t index) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return static_cast<Byte*>(start) + index * batch_bytes;
  }

  // In column-major order.
  [[nodiscard]] std::vector<double> values(const void* start, bool as_tf32) const {
    const std::vector<double> stored = load(start, rows * columns, dtype, as_tf32);
    std::vector<double> ordered(stored.size());
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) ordered[j * rows + i] = stored[i * row_step + j * column_step];
    }
    return ordered;
  }
};

struct Product {
  Matrix a, b, d;
  std::uint32_t epilogue;
  void* bias;
  bool tf32;

  Product(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
          cublasLtMatrixLayout_t d_layout)
      : a(a_layout, read<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSA)),
        b(b_layout, read<std::int32_t>(description, CUBLASLT_MATMUL_DESC_TRANSB)),
        d(d_layout),
        epilogue(read<std::uint32_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE)),
        bias(read<void*>(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER)) {
    const auto compute = read<std::int32_t>(description, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
    const auto scale = read<std::int32_t>(description, CUBLASLT_MATMUL_DESC_SCALE_TYPE);
    tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const bool is_single = compute == CUBLAS_COMPUTE_32F || (tf32 && a.dtype == DType::f32);
    require(
        d.dtype == DType::f64 ? compute == CUBLAS_COMPUTE_64F && scale == CUDA_R_64F : is_single && scale == CUDA_R_32F,
        "the compute and scale types suit the matrices");
    require(a.dtype == b.dtype && (d.dtype == a.dtype || d.dtype == master_dtype(a.dtype)),
            "the matrices have one type, or 16-bit factors give fp32");
    require(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns, "the matrices' sizes agree");
    require(a.batch == d.batch && b.batch == d.batch && (d.batch == 1 || epilogue == CUBLASLT_EPILOGUE_DEFAULT),
            "the batches are of one size, and only a single product has an epilogue");
  }

  [[nodiscard]] bool is_supported() const {
    if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return true;
    return d.dtype != DType::f64 && (epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_BGRADB);
  }

  void run(double alpha, const void* a_start, const void* b_start, double beta, const void* c, void* result) const {
    const std::vector<double> left = a.values(a_start, tf32);
    const std::vector<double> right = b.values(b_start, tf32);
    std::vector<double> sums(d.rows * d.columns);
    std::vector<double> bias_gradient(d.columns);
    for (std::size_t j = 0; j < d.columns; ++j) {
      for (std::size_t k = 0; k < b.rows; ++k) {
        const double factor = right[j * b.rows + k];
        bias_gradient[j] += factor;
        for (std::size_t i = 0; i < d.rows; ++i) sums[j * d.rows + i] += left[k * a.rows + i] * factor;
      }
    }
    sums = blend(alpha, std::move(sums), beta, c, d.dtype);
    if (epilogue == CUBLASLT_EPILOGUE_BIAS) {
      const std::vector<double> offsets = load(bias, d.rows, d.dtype);
      for (std::size_t start = 0; start < sums.size(); start += d.rows) {
        for (std::size_t i = 0; i < d.rows; ++i) sums[start + i] += offsets[i];
      }
    }
    if (epilogue == CUBLASLT_EPILOGUE_BGRADB) store(bias, bias_gradient, d.dtype);
    store(result, sums, d.dtype);
  }
};

// What the opaque words of an algorithm hold here.
constexpr int kWorkspaceWord = 0;
constexpr int kAlignmentWord = 1;  // and the next two: of A, B and D

}  // namespace
}  // namespace tutti::stand_in

using namespace tutti::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cublasLtContext {};

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  waits_for_gpu();
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  *count = 0;
  if (!Product(description, a, b, d).is_supported()) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto getter = cublasLtMatmulPreferenceGetAttribute;
  cublasLtMatmulHeuristicResult_t& result = results[(*count)++];
  result = {};
  result.workspaceSize =
      std::min<std::size_t>(read<std::uint64_t>(getter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES), 1000);
  result.algo.data[kWorkspaceWord] = result.workspaceSize;
  int word = kAlignmentWord;
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    result.algo.data[word++] = read<std::uint32_t>(getter, preference, matrix);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, std::size_t workspace_bytes,
                              cudaStream_t stream) {
  const Product product(description, a_layout, b_layout, d_layout);
  if (!product.is_supported()) return CUBLAS_STATUS_NOT_SUPPORTED;
  require(workspace_bytes >= algorithm->data[kWorkspaceWord], "the workspace is large enough for the algorithm");
  int word = kAlignmentWord;
  for (const void* start : {a, b, static_cast<const void*>(d)}) {
    require(reinterpret_cast<std::uintptr_t>(start) % algorithm->data[word++] == 0,
            "matrices are aligned as the heuristic was told");
  }
  stream->enqueue([=, times = read_scale(alpha, product.d.dtype), kept = read_scale(beta, product.d.dtype)] {
    use_workspace(workspace, workspace_bytes);
    for (std::size_t i = 0; i < product.d.batch; ++i) {
      product.run(times, product.a.member(a, i), product.b.member(b, i), kept, product.d.member(c, i),
                  product.d.member(d, i));
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
