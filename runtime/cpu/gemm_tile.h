#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/cpu/copy_matrix.h"
#include "runtime/math/activations.h"

// The innermost loops of Tutti's own products, for use inside vectorized().
namespace tutti::cpu {

inline constexpr int kTileRows = 6;

template <class T>
inline constexpr std::int64_t kLineValues = 64 / sizeof(T);

// Fetches a part of a matrix into the level 2 cache, a little at a time: a burst would stall the multiplication.
template <class T>
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(Matrix<T> part, std::int64_t rows, std::int64_t columns)
      : run_(part.data),
        stride_(part.column_stride == 1 ? part.row_stride : part.column_stride),
        run_length_(part.column_stride == 1 ? columns : rows),
        runs_left_(part.column_stride == 1 ? rows : columns) {}

  void fetch_line() {
    if (runs_left_ == 0) return;
    __builtin_prefetch(run_ + offset_, 0, 2);
    offset_ += kLineValues<T>;
    if (offset_ < run_length_) return;
    offset_ = 0;
    if (--runs_left_ > 0) run_ += stride_;
  }

 private:
  const T* run_ = nullptr;
  std::int64_t stride_ = 0;
  std::int64_t run_length_ = 0;
  std::int64_t runs_left_ = 0;
  std::int64_t offset_ = 0;
};

// When a few lines for each tile will do. It keeps the innermost loop free of branches.
template <class T>
struct FetchBetweenTiles {
  Prefetcher<T> lines;
  std::int64_t lines_per_tile = 0;

  void before_tile() {
    for (std::int64_t i = 0; i < lines_per_tile; ++i) lines.fetch_line();
  }
  void at_depth(std::int64_t /*k*/) {}
};

template <class T>
struct FetchWithinTiles {
  Prefetcher<T> lines;
  std::int64_t mask;  // a line is fetched at each depth that has none of these bits

  // As slowly as still gets a whole panel while so many tiles use the one before it.
  FetchWithinTiles(Prefetcher<T> panel, std::int64_t panel_width, std::int64_t tiles)
      : lines(panel),
        mask(static_cast<std::int64_t>(
                 std::bit_floor(static_cast<std::uint64_t>(tiles * kLineValues<T> / panel_width) | 1U)) -
             1) {}

  void before_tile() {}
  void at_depth(std::int64_t k) {
    if ((k & mask) == 0) lines.fetch_line();
  }
};

// For memory that lies in one piece, which needs no branch.
struct FetchAlong {
  const std::byte* start;
  std::int64_t bytes_per_depth;

  void before_tile() {}
  void at_depth(std::int64_t k) const { __builtin_prefetch(start + k * bytes_per_depth, 0, 2); }
};

// A tile is a part of c that fits the registers: up to kTileRows rows of up to kPanelWidth columns. Its b is a panel: a
// row-major copy of those columns, filled up to kPanelWidth.
template <class T, int kBytes>
class Tiles {
  using V = Simd<T, kBytes>;
  static constexpr int kTileVectors = kBytes == 64 ? 4 : 2;  // 24 of 32 registers hold sums, or 12 of 16

 public:
  static constexpr std::int64_t kPanelWidth = std::int64_t{kTileVectors} * V::kLanes;

  static void pack_panel(Matrix<T> b, std::int64_t depth, std::int64_t width, T* panel) {
    if (width == kPanelWidth) return copy_matrix<kBytes>(b, depth, kPanelWidth, panel, kPanelWidth);
    std::fill_n(panel, depth * kPanelWidth, T(0));
    copy_matrix<kBytes>(b, depth, width, panel, kPanelWidth);
  }

  // For a product of at most kTileRows rows, whose b is one panel after another.
  template <class Fetch>
  static void multiply(const Product<T>& row, Fetch& fetch) {
    const std::int64_t whole = row.n - row.n % kPanelWidth;
    if (whole > 0) multiply_panels<kTileVectors>(row, fetch);
    if (whole < row.n) compiled_for(VectorBytes<kBytes>{}, [&](auto) { multiply_edge(row, whole); });
  }

 private:
  template <int kRows, int kVectors, class Fetch>
  static void multiply_tile(const Product<T>& row, std::int64_t column, Fetch& fetch) {
    constexpr int kSums = kRows * kVectors;
    std::array<V, kSums> storage{};
    V* sums = storage.data();
    const auto c_at = [c = row.c + column, stride = row.c_row_stride](int i) {
      return c + i / kVectors * stride + i % kVectors * V::kLanes;
    };
    const auto add = [&](int i, const T* values) {
      V loaded;
      loaded.load(values);
      sums[i].lanes += loaded.lanes;
    };
    unrolled<kSums>([&](int i) {
      if (i % kVectors * V::kLanes % kLineValues<T> == 0) __builtin_prefetch(c_at(i), 1, 3);
    });

    const T* panel = row.b.data + column * row.k;
    const Matrix<T> a = row.a;
    const std::int64_t depth = row.k;
    fetch.before_tile();
    // Unrolled by hand, the loop makes GCC spill a sum.
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < depth; ++k) {
      fetch.at_depth(k);
      unrolled<kSums>([&](int i) {
        V b;
        b.load(panel + k * kPanelWidth + i % kVectors * V::kLanes);
        sums[i].lanes += *a.from(i / kVectors, k).data * b.lanes;
      });
    }

    if (row.accumulate) unrolled<kSums>([&](int i) { add(i, c_at(i)); });
    if (row.bias != nullptr) unrolled<kSums>([&](int i) { add(i, row.bias + column + i % kVectors * V::kLanes); });
    if (row.relu)
      unrolled<kSums>([&](int i) { sums[i].lanes = sums[i].lanes < 0 ? typename V::Vector{} : sums[i].lanes; });
    unrolled<kSums>([&](int i) { sums[i].store(c_at(i)); });
  }

  // These two turn the sizes of a tile into constants.
  template <int kVectors, int kRows = kTileRows, class Fetch>
  static void multiply_panels(const Product<T>& row, Fetch& fetch) {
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
  static void multiply_vectors(const Product<T>& tile) {
    if constexpr (kVectors > 1) {
      if (tile.n < kVectors * V::kLanes) return multiply_vectors<kVectors - 1>(tile);
    }
    FetchBetweenTiles<T> nothing;
    multiply_panels<kVectors>(tile, nothing);
  }

  // A width that is no whole number of vectors goes through a spare tile.
  static void multiply_edge(const Product<T>& row, std::int64_t column) {
    Product<T> edge = row.columns({column, row.n});
    edge.b.data = row.b.data + column * row.k;
    if (edge.n % V::kLanes == 0) return multiply_vectors(edge);
    std::array<T, kTileRows * kPanelWidth> spare;
    multiply_vectors(
        {edge.m, round_up<std::int64_t>(edge.n, V::kLanes), edge.k, edge.a, edge.b, spare.data(), kPanelWidth, false});
    for (std::int64_t i = 0; i < edge.m; ++i) {
      T* c = edge.c + i * edge.c_row_stride;
      for (std::int64_t j = 0; j < edge.n; ++j) {
        const T sum =
            spare[i * kPanelWidth + j] + (edge.accumulate ? c[j] : 0) + (edge.bias == nullptr ? 0 : edge.bias[j]);
        c[j] = edge.relu ? math::Relu::value(sum) : sum;
      }
    }
  }
};

}  // namespace tutti::cpu
