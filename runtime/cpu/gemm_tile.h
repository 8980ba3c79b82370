#pragma once

#include <algorithm>
#include <array>

#include "runtime/cpu/bf16_pairs.h"
#include "runtime/cpu/prefetch.h"
#include "runtime/math/activations.h"

// The innermost loops of Tutti's own products, for use inside vectorized().
namespace tutti::cpu {

inline constexpr int kTileRows = 6;

// A panel is a row-major copy of some columns of b, filled up to kWidth.
template <int kBytes, std::int64_t kWidth, class T, class Factor>
void pack_panel(Matrix<T> b, std::int64_t terms, std::int64_t width, Factor* panel) {
  if (width == kWidth) return copy_b<kBytes>(b, terms, kWidth, panel, kWidth);
  std::fill_n(panel, depth_of<Factor>(terms) * kWidth, Factor(0));
  copy_b<kBytes>(b, terms, width, panel, kWidth);
}

// Turns sums, in rows of kVectors, into the part of c that starts at this row and column.
template <int kVectors, class V, std::size_t kSums, class T, class Factor>
void finish_tile(std::array<V, kSums>& storage, const Product<T, Factor>& p, std::int64_t row, std::int64_t column) {
  V* sums = storage.data();
  const auto c_at = [c = p.c + row * p.c_row_stride + column, stride = p.c_row_stride](int i) {
    return c + i / kVectors * stride + i % kVectors * V::kLanes;
  };
  const auto add = [&](int i, const T* values) {
    V loaded;
    loaded.load(values);
    sums[i].lanes += loaded.lanes;
  };
  if (p.accumulate) unrolled<kSums>([&](int i) { add(i, c_at(i)); });
  if (p.bias != nullptr) unrolled<kSums>([&](int i) { add(i, p.bias + column + i % kVectors * V::kLanes); });
  if (p.relu) unrolled<kSums>([&](int i) { sums[i].lanes = sums[i].lanes < 0 ? typename V::Vector{} : sums[i].lanes; });
  unrolled<kSums>([&](int i) { sums[i].store(c_at(i)); });
}

// The same for all of c, of any width, from sums in memory.
template <class T, class Factor>
void finish_from(const T* sums, std::int64_t stride, const Product<T, Factor>& p) {
  for (std::int64_t i = 0; i < p.m; ++i) {
    T* c = p.c + i * p.c_row_stride;
    for (std::int64_t j = 0; j < p.n; ++j) {
      const T sum = sums[i * stride + j] + (p.accumulate ? c[j] : 0) + (p.bias == nullptr ? 0 : p.bias[j]);
      c[j] = p.relu ? math::Relu::value(sum) : sum;
    }
  }
}

// A tile is a part of c that fits the registers: up to kTileRows rows of up to kPanelWidth columns. Its b is a panel.
template <class T, int kBytes, class Factor = T>
class Tiles {
  using V = Simd<T, kBytes>;
  static constexpr int kTileVectors = kBytes == 64 ? 4 : 2;  // 24 of 32 registers hold sums, or 12 of 16

 public:
  static constexpr std::int64_t kPanelWidth = std::int64_t{kTileVectors} * V::kLanes;

  // For a product of at most kTileRows rows, whose b is one panel after another.
  template <class Fetch>
  static void multiply(const Product<T, Factor>& row, Fetch& fetch) {
    const std::int64_t whole = row.n - row.n % kPanelWidth;
    if (whole > 0) multiply_panels<kTileVectors>(row, fetch);
    if (whole < row.n) compiled_for(VectorBytes<kBytes>{}, [&](auto) { multiply_edge(row, whole); });
  }

 private:
  template <int kRows, int kVectors, class Fetch>
  static void multiply_tile(const Product<T, Factor>& row, std::int64_t column, Fetch& fetch) {
    constexpr int kSums = kRows * kVectors;
    std::array<V, kSums> storage{};
    V* sums = storage.data();
    unrolled<kSums>([&](int i) {
      const int lane = i % kVectors * V::kLanes;
      if (lane % kLineValues<T> == 0) __builtin_prefetch(row.c + i / kVectors * row.c_row_stride + column + lane, 1, 3);
    });

    const Factor* panel = row.b.data + column * row.k;
    const Matrix<Factor> a = row.a;
    const std::int64_t depth = row.k;
    fetch.before_tile();
    // Unrolled by hand, the loop makes GCC spill a sum.
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < depth; ++k) {
      fetch.at_depth(k);
      unrolled<kSums>([&](int i) {
        Simd<Factor, kBytes> b;
        b.load(panel + k * kPanelWidth + i % kVectors * V::kLanes);
        add_products(sums[i], *a.from(i / kVectors, k).data, b);
      });
    }
    finish_tile<kVectors>(storage, row, 0, column);
  }

  // These two turn the sizes of a tile into constants.
  template <int kVectors, int kRows = kTileRows, class Fetch>
  static void multiply_panels(const Product<T, Factor>& row, Fetch& fetch) {
    if constexpr (kRows > 1) {
      if (row.m < kRows) return multiply_panels<kVectors, kRows - 1>(row, fetch);
    }
    compiled_for(VectorBytes<kBytes>{}, [&row, &fetch](auto) {
      Fetch own = fetch;
      const std::int64_t end = row.n - (kVectors * V::kLanes - 1);
      for (std::int64_t column = 0; column < end; column += kPanelWidth)
        multiply_tile<kRows, kVectors>(row, column, own);
      fetch = own;
    });
  }

  template <int kVectors = kTileVectors>
  static void multiply_vectors(const Product<T, Factor>& tile) {
    if constexpr (kVectors > 1) {
      if (tile.n < kVectors * V::kLanes) return multiply_vectors<kVectors - 1>(tile);
    }
    FetchBetweenTiles<T> nothing;
    multiply_panels<kVectors>(tile, nothing);
  }

  // A width that is no whole number of vectors goes through a spare tile.
  static void multiply_edge(const Product<T, Factor>& row, std::int64_t column) {
    Product<T, Factor> edge = row.columns({column, row.n});
    edge.b.data = row.b.data + column * row.k;
    if (edge.n % V::kLanes == 0) return multiply_vectors(edge);
    std::array<T, kTileRows * kPanelWidth> spare;
    multiply_vectors(
        {edge.m, round_up<std::int64_t>(edge.n, V::kLanes), edge.k, edge.a, edge.b, spare.data(), kPanelWidth, false});
    finish_from(spare.data(), kPanelWidth, edge);
  }
};

}  // namespace tutti::cpu
