#include "runtime/ops/matmul.h"

#include "runtime/cpu/bf16_units.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernels/amx_product.h"
#include "runtime/cpu/packed_gemm.h"
#include "runtime/cpu/skinny_gemm.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

constexpr std::int64_t kMostPackedValues = std::int64_t{1} << 16;  // they stay in the level 2 cache
constexpr std::int64_t kWorkPerThread = std::int64_t{1} << 17;     // multiplications that are worth another thread
constexpr std::int64_t kMostPlainWork = 128;                       // so few take less time than packing would

// A column would fill one lane of each vector, and lies in memory as a row does.
template <class T>
Product<T> product_at(const DenseProduct& products, const Operands& operands, std::int64_t index) {
  const Product<T> p = products.at<T>(operands, index);
  return p.n == 1 ? Product<T>{1, p.m, p.k, p.b.transposed(), p.a.transposed(), p.c, p.m, p.accumulate} : p;
}

template <class T>
std::int64_t values_to_pack(const DenseProduct& products) {
  return packed_values<T>(products.k, products.n == 1 ? products.m : products.n);
}

template <class T>
KernelPointer one_after_another(const DenseProduct& products, Factors factors) {
  void (*multiply)(const Product<T>&, std::byte* workspace) = gemm;
  if constexpr (std::is_same_v<T, float>) multiply = factors == Factors::bf16 ? bf16_gemm : multiply;
  const auto run = [=](const Operands& operands) {
    for (std::int64_t i = 0; i < products.batch; ++i)
      multiply(product_at<T>(products, operands, i), operands.workspace);
  };
  return make_kernel(run, gemm_workspace_bytes());
}

template <class T>
void multiply_plainly(const Product<T>& p) {
  for (std::int64_t i = 0; i < p.m; ++i) {
    for (std::int64_t j = 0; j < p.n; ++j) {
      T sum = p.accumulate ? p.c[i * p.c_row_stride + j] : 0;
      for (std::int64_t l = 0; l < p.k; ++l) sum += *p.a.from(i, l).data * *p.b.from(l, j).data;
      p.c[i * p.c_row_stride + j] = sum;
    }
  }
}

template <class T>
KernelPointer one_per_thread(const DenseProduct& products, Factors factors, std::int64_t grain) {
  const std::int64_t stride = spaced_apart<T>(values_to_pack<T>(products));
  const auto run = [=](const Operands& operands) {
    parallel_pieces(products.batch, grain, [&](Range range, int thread) {
      T* packed = reinterpret_cast<T*>(operands.workspace) + thread * stride;
      for (std::int64_t i = range.begin; i < range.end; ++i) {
        Product<T> product = product_at<T>(products, operands, i);
        if (product.m * product.n * product.k <= kMostPlainWork) {
          multiply_plainly(product);
          continue;
        }
        pack_columns(product.b, product.k, product.n, packed, factors);
        product.b.data = packed;
        packed_gemm(product, factors);
      }
    });
  };
  return make_kernel(run, static_cast<std::size_t>(thread_count() * stride) * sizeof(T));
}

template <class T>
KernelPointer matmul(const ops::MatMul& op, const KernelRequest& request) {
  const auto [batch, m, n, k] = ops::MatMulSizes(op, request.input(0).shape, request.input(1).shape);
  const DenseProduct products{batch, m, n, k, op.transposed_a, op.transposed_b, request.node.adds_to(0)};
  if (KernelPointer rounded = units_for(request) == Bf16Units::amx ? amx_product(products) : nullptr) return rounded;
  const Factors factors = factors_for(request);
  if (values_to_pack<T>(products) > kMostPackedValues) return one_after_another<T>(products, factors);
  const std::int64_t work = m * n * k;
  const bool leaves_threads_idle = batch < std::min<std::int64_t>(thread_count(), work / kWorkPerThread);
  return leaves_threads_idle ? one_after_another<T>(products, factors)
                             : one_per_thread<T>(products, factors, ceil_div(kWorkPerThread, work));
}

}  // namespace

void add_matmul_kernels(KernelTable& table) { table.add<ops::MatMul>(matmul<float>, matmul<double>); }

}  // namespace tutti::cpu
