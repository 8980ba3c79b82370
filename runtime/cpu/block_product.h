#pragma once

#include "runtime/cpu/matrix.h"
#include "runtime/cpu/simd.h"

namespace tutti::cpu {

// Products of blocks that already lie in the cache, on one thread. Unlike those of gemm(), their operands are used once
// and as they lie, and may be as narrow as one vector. For use inside vectorized().
template <class T, int kBytes>
class BlockProduct {
  using V = Simd<T, kBytes>;

 public:
  // n is whole vectors, and b is row-major. There is no bias or ReLU.
  static void multiply(const Product<T>& p) { by_columns<kBytes == 64 ? 4 : 2>(p, 0); }

 private:
  template <int kVectors>
  static void by_columns(const Product<T>& p, std::int64_t column) {
    constexpr int kRows = kBytes == 64 && kVectors < 4 ? 8 : 6;
    for (; column + kVectors * V::kLanes <= p.n; column += kVectors * V::kLanes) by_rows<kRows, kVectors>(p, 0, column);
    if constexpr (kVectors > 1) by_columns<kVectors / 2>(p, column);
  }

  template <int kRows, int kVectors>
  static void by_rows(const Product<T>& p, std::int64_t row, std::int64_t column) {
    std::int64_t end = p.m - (p.m - row) % kRows;
    if (kRows == 6 && p.m - end == 2 && end > row) end -= kRows;  // two tiles of 4 are faster than 6 and 2
    if (end > row) {
      compiled_for(VectorBytes<kBytes>{}, [&p, row, end, column](auto) {
        const Product<T> own = p;
        for (std::int64_t first = row; first < end; first += kRows) multiply_tile<kRows, kVectors>(own, first, column);
      });
    }
    if constexpr (kRows > 1) by_rows<(kRows > 4 ? 4 : kRows / 2), kVectors>(p, end, column);
  }

  template <int kRows, int kVectors>
  static void multiply_tile(const Product<T>& p, std::int64_t row, std::int64_t column) {
    constexpr int kSums = kRows * kVectors;
    std::array<V, kSums> storage{};
    V* sums = storage.data();
    const auto c_at = [&](int i) {
      return p.c + (row + i / kVectors) * p.c_row_stride + column + i % kVectors * V::kLanes;
    };
    if (p.accumulate) unrolled<kSums>([&](int i) { sums[i].load(c_at(i)); });
    const T* a = p.a.from(row, 0).data;
    const T* b = p.b.data + column;
#pragma GCC unroll 1
    for (std::int64_t k = 0; k < p.k; ++k, a += p.a.column_stride, b += p.b.row_stride) {
      unrolled<kSums>([&](int i) {
        V factor;
        factor.load(b + i % kVectors * V::kLanes);
        sums[i].lanes += a[i / kVectors * p.a.row_stride] * factor.lanes;
      });
    }
    unrolled<kSums>([&](int i) { sums[i].store(c_at(i)); });
  }
};

}  // namespace tutti::cpu
