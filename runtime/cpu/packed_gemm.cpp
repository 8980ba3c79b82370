#include "runtime/cpu/packed_gemm.h"

#include "runtime/cpu/gemm_tile.h"

namespace tutti::cpu {
namespace {

// Walks through b in the order in which it lies, a piece that fits the level 1 cache at a time.
template <class T, int kBytes>
void multiply(const Product<T>& p) {
  using Tile = Tiles<T, kBytes>;
  constexpr std::int64_t kWidth = Tile::kPanelWidth;
  constexpr std::int64_t kDepth = kBytes == 64 ? 128 : 256;
  const auto tiles = ceil_div<std::int64_t>(p.m, kTileRows);
  const std::int64_t full_pace = kWidth * std::int64_t{sizeof(T)} / tiles;
  const T* end = p.b.data + round_up(p.n, kWidth) * p.k;
  for (std::int64_t column = 0; column < p.n; column += kWidth) {
    for (std::int64_t k = 0; k < p.k; k += kDepth) {
      Product<T> piece = p;
      piece.b = {p.b.data + column * p.k, kWidth, 0};  // already at its columns
      piece = piece.columns({column, std::min(column + kWidth, p.n)}).terms({k, std::min(k + kDepth, p.k)});
      const T* next = piece.b.data + piece.k * kWidth;
      const std::int64_t pace = end - next >= piece.k * kWidth ? full_pace : 0;
      for (std::int64_t tile = 0; tile < tiles; ++tile) {
        FetchAlong fetch{reinterpret_cast<const std::byte*>(next) + tile * pace * piece.k, pace};
        // Rows in equal shares: a tile of one or two has too few sums to keep the multipliers busy.
        Tile::multiply(piece.rows(share_of(p.m, tile, tiles)), fetch);
      }
    }
  }
}

}  // namespace

template <class T>
std::int64_t packed_grain() {
  std::int64_t grain = 0;
  vectorized([&](auto bytes) { grain = std::max(Tiles<T, decltype(bytes)::value>::kPanelWidth, kLineValues<T>); });
  return grain;
}

template <class T>
void pack_columns(Matrix<T> b, std::int64_t k, std::int64_t n, T* packed) {
  vectorized([=](auto bytes) {
    using Tile = Tiles<T, decltype(bytes)::value>;
    for (std::int64_t column = 0; column < n; column += Tile::kPanelWidth) {
      pack_panel<decltype(bytes)::value, Tile::kPanelWidth>(
          b.from(0, column), k, std::min(Tile::kPanelWidth, n - column), packed + column * k);
    }
  });
}

template <class T>
void packed_gemm(const Product<T>& product) {
  vectorized([=](auto bytes) { multiply<T, decltype(bytes)::value>(product); });
}

template std::int64_t packed_grain<float>();
template std::int64_t packed_grain<double>();
template void pack_columns(Matrix<float>, std::int64_t, std::int64_t, float*);
template void pack_columns(Matrix<double>, std::int64_t, std::int64_t, double*);
template void packed_gemm(const Product<float>&);
template void packed_gemm(const Product<double>&);

}  // namespace tutti::cpu
