#pragma once

#include "runtime/cpu/copy_matrix.h"

// Products of blocks that already lie in the cache, on one thread and without packing. For use inside vectorized().
namespace tutti::cpu {

template <class T, int kBytes>
class BlockProduct {
 public:
  using V = Simd<T, kBytes>;
  static constexpr std::int64_t kPanel = 2 * V::kLanes;

  // b is row-major, and n is a multiple of kPanel. Either of a's strides may be the long one.
  static void multiply(const Product<T>& product) {
    compiled_for(VectorBytes<kBytes>{}, [&](auto) {
      const Product<T> p = product;
      for (std::int64_t column = 0; column < p.n; column += kPanel) {
        std::int64_t row = 0;
        // Two rows leave the multipliers half idle, so eight are cut into four and four.
        for (; p.m - row >= 6 && p.m - row != 8; row += 6) multiply_tile<6>(p, row, column);
        for (; p.m - row >= 4; row += 4) multiply_tile<4>(p, row, column);
        for (; p.m - row >= 2; row += 2) multiply_tile<2>(p, row, column);
        if (row < p.m) multiply_tile<1>(p, row, column);
      }
    });
  }

 private:
  template <int kRows>
  static void multiply_tile(const Product<T>& p, std::int64_t row, std::int64_t column) {
    std::array<V, static_cast<std::size_t>(2 * kRows)> storage;
    V* sums = storage.data();
    const auto c_at = [&](int i) { return p.c + (row + i / 2) * p.c_row_stride + column + i % 2 * V::kLanes; };
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kRows; ++i) sums[i].lanes = typename V::Vector{};
    const T* a = p.a.from(row, 0).data;
    const T* b = p.b.data + column;
#pragma GCC unroll 2
    for (std::int64_t k = p.k; k > 0; --k, a += p.a.column_stride, b += p.b.row_stride) {
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; ++i) {
        V factor;
        factor.load(b + i % 2 * V::kLanes);
        sums[i].lanes += a[i / 2 * p.a.row_stride] * factor.lanes;
      }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kRows; ++i) {
      if (p.accumulate) {
        V earlier;
        earlier.load(c_at(i));
        sums[i].lanes += earlier.lanes;
      }
      sums[i].store(c_at(i));
    }
  }
};

}  // namespace tutti::cpu
