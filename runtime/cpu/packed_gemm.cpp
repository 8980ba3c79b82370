#include "runtime/cpu/packed_gemm.h"

#include <utility>

#include "runtime/cpu/gemm_tile.h"

namespace tutti::cpu {
namespace {

// Walks through b in the order in which it lies, a piece that fits the level 1 cache at a time.
template <class Factor, int kBytes, class T>
void multiply(const Product<T>& p) {
  using Tile = Tiles<T, kBytes, Factor>;
  constexpr std::int64_t kTerms = kTermsIn<Factor>;
  constexpr std::int64_t kWidth = Tile::kPanelWidth;
  constexpr std::int64_t kDepth = kBytes == 64 ? 128 : 256;
  const auto tiles = ceil_div<std::int64_t>(p.m, kTileRows);
  const std::int64_t full_pace = kWidth * std::int64_t{sizeof(T)} / tiles;
  const auto* next = reinterpret_cast<const Factor*>(p.b.data);
  const Factor* end = next + round_up(p.n, kWidth) * depth_of<Factor>(p.k);
  alignas(64) std::array<Factor, kTerms == 1 ? 0 : kTileRows * kDepth> spare;
  for (std::int64_t column = 0; column < p.n; column += kWidth) {
    for (std::int64_t k = 0; k < p.k; k += kDepth * kTerms) {
      const Product<T> piece =
          p.columns({column, std::min(column + kWidth, p.n)}).terms({k, std::min(k + kDepth * kTerms, p.k)});
      const std::int64_t depth = depth_of<Factor>(piece.k);
      const Factor* panel = std::exchange(next, next + depth * kWidth);
      const std::int64_t pace = end - next >= depth * kWidth ? full_pace : 0;
      for (std::int64_t tile = 0; tile < tiles; ++tile) {
        FetchAlong fetch{reinterpret_cast<const std::byte*>(next) + tile * pace * depth, pace};
        // Rows in equal shares: a tile of one or two has too few sums to keep the multipliers busy.
        const Product<T> row = piece.rows(share_of(p.m, tile, tiles));
        Tile::multiply(row.of(as_factors<kBytes>(row.a, row.m, row.k, spare.data()), {panel, 0}, depth), fetch);
      }
    }
  }
}

// body(Factor, VectorBytes), vectorized.
template <class T, class Body>
void with_factors(Factors factors, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (factors == Factors::bf16) return vectorized_for<Bf16Pair>([=](auto bytes) { body(Bf16Pair{}, bytes); });
  }
  vectorized([=](auto bytes) { body(T{}, bytes); });
}

}  // namespace

template <class T>
std::int64_t packed_grain() {
  std::int64_t grain = 0;
  vectorized([&](auto bytes) { grain = std::max(Tiles<T, decltype(bytes)::value>::kPanelWidth, kLineValues<T>); });
  return grain;
}

template <class T>
void pack_columns(Matrix<T> b, std::int64_t k, std::int64_t n, T* packed, Factors factors) {
  with_factors<T>(factors, [=]<class Factor>(Factor, auto bytes) {
    using Tile = Tiles<T, decltype(bytes)::value>;
    for (std::int64_t column = 0; column < n; column += Tile::kPanelWidth) {
      pack_panel<decltype(bytes)::value, Tile::kPanelWidth>(
          b.from(0, column), k, std::min(Tile::kPanelWidth, n - column),
          reinterpret_cast<Factor*>(packed) + column * depth_of<Factor>(k));
    }
  });
}

template <class T>
void packed_gemm(const Product<T>& product, Factors factors) {
  with_factors<T>(factors,
                  [=]<class Factor>(Factor, auto bytes) { multiply<Factor, decltype(bytes)::value>(product); });
}

template std::int64_t packed_grain<float>();
template std::int64_t packed_grain<double>();
template void pack_columns(Matrix<float>, std::int64_t, std::int64_t, float*, Factors);
template void pack_columns(Matrix<double>, std::int64_t, std::int64_t, double*, Factors);
template void packed_gemm(const Product<float>&, Factors);
template void packed_gemm(const Product<double>&, Factors);

}  // namespace tutti::cpu
