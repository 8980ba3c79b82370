#include "runtime/ops/matmul.h"

#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernel_table.h"
#include "runtime/cpu/packed_gemm.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

constexpr std::int64_t kMostPackedValues = std::int64_t{1} << 16;  // they stay in the level 2 cache
constexpr std::int64_t kWorkPerThread = std::int64_t{1} << 17;     // multiplications that are worth another thread
constexpr std::int64_t kMostPlainWork = 128;                       // so few take less time than packing would

template <class T>
class Products {
 public:
  Products(const ops::MatMul& op, const KernelRequest& request)
      : size(op, request.input(0).shape, request.input(1).shape),
        transposed_a_(op.transposed_a),
        transposed_b_(op.transposed_b),
        accumulate_(request.node.accumulates[0]) {}

  [[nodiscard]] Product<T> at(const Operands& operands, std::int64_t index) const {
    const auto [batch, m, n, k] = size;
    const T* a_data = operands.in<T>(0) + index * m * k;
    const T* b_data = operands.in<T>(1) + index * k * n;
    const Matrix<T> a = transposed_a_ ? Matrix<T>{a_data, 1, m} : Matrix<T>{a_data, k};
    const Matrix<T> b = transposed_b_ ? Matrix<T>{b_data, 1, k} : Matrix<T>{b_data, n};
    T* c = operands.out<T>(0) + index * m * n;
    // A column would fill one lane of each vector, and lies in memory as a row does.
    if (n == 1) return {1, m, k, b.transposed(), a.transposed(), c, m, accumulate_};
    return {m, n, k, a, b, c, n, accumulate_};
  }

  [[nodiscard]] std::int64_t columns() const { return size.n == 1 ? size.m : size.n; }

  ops::MatMulSizes size;

 private:
  bool transposed_a_, transposed_b_, accumulate_;
};

template <class T>
KernelPointer one_after_another(const Products<T>& products) {
  const auto run = [products](const Operands& operands) {
    for (std::int64_t i = 0; i < products.size.batch; ++i) gemm(products.at(operands, i), operands.workspace);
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
KernelPointer one_per_thread(const Products<T>& products, std::int64_t grain) {
  const std::int64_t stride = spaced_apart<T>(packed_values<T>(products.size.k, products.columns()));
  const auto run = [=](const Operands& operands) {
    parallel_pieces(products.size.batch, grain, [&](Range range, int thread) {
      T* packed = reinterpret_cast<T*>(operands.workspace) + thread * stride;
      for (std::int64_t i = range.begin; i < range.end; ++i) {
        Product<T> product = products.at(operands, i);
        if (product.m * product.n * product.k <= kMostPlainWork) {
          multiply_plainly(product);
          continue;
        }
        pack_columns(product.b, product.k, product.n, packed);
        product.b.data = packed;
        packed_gemm(product);
      }
    });
  };
  return make_kernel(run, static_cast<std::size_t>(thread_count() * stride) * sizeof(T));
}

template <class T>
KernelPointer matmul(const ops::MatMul& op, const KernelRequest& request) {
  const Products<T> products(op, request);
  const auto [batch, m, n, k] = products.size;
  if (packed_values<T>(k, products.columns()) > kMostPackedValues) return one_after_another(products);
  const std::int64_t work = m * n * k;
  const bool leaves_threads_idle = batch < std::min<std::int64_t>(thread_count(), work / kWorkPerThread);
  return leaves_threads_idle ? one_after_another(products) : one_per_thread(products, ceil_div(kWorkPerThread, work));
}

}  // namespace

void add_matmul_kernels(KernelTable& table) { table.add<ops::MatMul>(matmul<float>, matmul<double>); }

}  // namespace tutti::cpu
