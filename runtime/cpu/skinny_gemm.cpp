#include "runtime/cpu/skinny_gemm.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/cpu/copy_matrix.h"
#include "runtime/cpu/threads.h"

namespace tutti::cpu {
namespace {

constexpr int kTileRows = 6;
constexpr std::int64_t kBlockRows = 288;  // a block of a stays in the level 2 cache
constexpr std::int64_t kLineValues = 16;
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kMostPanelWidth = 64;

// The extra line spreads a block's rows over the cache's sets.
constexpr std::int64_t kBlockValues = kBlockRows * (kMostDepth + kLineValues);
constexpr std::int64_t kPanelValues = kMostDepth * kMostPanelWidth;
constexpr std::int64_t kThreadValues = kBlockValues + kPanelValues + kTileRows * kMostPanelWidth;

// Walks over the cache lines of a part of a matrix.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(Matrix<float> part, std::int64_t rows, std::int64_t columns)
      : run_(part.data),
        stride_(part.column_stride == 1 ? part.row_stride : part.column_stride),
        run_length_(part.column_stride == 1 ? columns : rows),
        runs_left_(part.column_stride == 1 ? rows : columns) {}

  void fetch_line() {
    if (runs_left_ == 0) return;
    __builtin_prefetch(run_ + offset_, 0, 2);
    offset_ += kLineValues;
    if (offset_ < run_length_) return;
    offset_ = 0;
    run_ += stride_;
    --runs_left_;
  }

 private:
  const float* run_ = nullptr;
  std::int64_t stride_ = 0;
  std::int64_t run_length_ = 0;
  std::int64_t runs_left_ = 0;
  std::int64_t offset_ = 0;
};

struct Tile {
  const float* a;
  const float* b;
  float* c;
  std::int64_t c_row_stride;
  std::int64_t depth;
  bool accumulate;
  std::int64_t prefetch_mask = 0;  // a line is fetched at each depth that has none of these bits
};

template <int kBytes>
struct Multiplier {
  using V = Simd<float, kBytes>;
  static constexpr int kTileVectors = kBytes == 64 ? 4 : 2;  // 24 of 32 registers hold sums, or 12 of 16
  static constexpr std::int64_t kPanelWidth = std::int64_t{kTileVectors} * V::kLanes;
  static constexpr std::int64_t kDepth = kBytes == 64 ? 128 : kMostDepth;  // a panel stays in the level 1 cache
  static constexpr std::int64_t kBlockStride = kDepth + kLineValues;

  template <int kRows, int kVectors>
  static void multiply_tile(Tile tile, Prefetcher& next_panel) {
    std::array<V, static_cast<std::size_t>(kRows * kVectors)> storage;
    V* sums = storage.data();
    const auto c_at = [&](int i) { return tile.c + i / kVectors * tile.c_row_stride + i % kVectors * V::kLanes; };
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i].lanes = typename V::Vector{};
      if (i % kVectors * V::kLanes % kLineValues == 0) __builtin_prefetch(c_at(i), 1, 3);
    }
    Prefetcher prefetcher = next_panel;
    for (std::int64_t k = 0; k < tile.depth; ++k) {
      if ((k & tile.prefetch_mask) == 0) prefetcher.fetch_line();
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        V b;
        b.load(tile.b + k * kPanelWidth + i % kVectors * V::kLanes);
        sums[i].lanes += tile.a[i / kVectors * kBlockStride + k] * b.lanes;
      }
    }
    next_panel = prefetcher;
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      if (tile.accumulate) {
        V old;
        old.load(c_at(i));
        sums[i].lanes += old.lanes;
      }
      sums[i].store(c_at(i));
    }
  }

  // Turns the sizes of an edge tile into constants.
  template <int kRows = kTileRows, int kVectors = kTileVectors>
  static void multiply_tile(std::int64_t rows, std::int64_t vectors, const Tile& tile, Prefetcher& next_panel) {
    if constexpr (kRows > 1 && kVectors == kTileVectors) {
      if (rows < kRows) return multiply_tile<kRows - 1, kVectors>(rows, vectors, tile, next_panel);
    }
    if constexpr (kVectors > 1) {
      if (vectors < kVectors) return multiply_tile<kRows, kVectors - 1>(rows, vectors, tile, next_panel);
    }
    compiled_for(VectorBytes<kBytes>{}, [&](auto) { multiply_tile<kRows, kVectors>(tile, next_panel); });
  }

  // A width that is no whole number of vectors goes through `spare`.
  static void multiply_panel(Tile tile, std::int64_t rows, std::int64_t width, Prefetcher next_panel, float* spare) {
    // As slowly as still gets the whole panel: fetches that come in a burst stall the multiplication.
    const auto steps_per_line =
        static_cast<std::uint64_t>(ceil_div<std::int64_t>(rows, kTileRows) * kLineValues / kPanelWidth);
    tile.prefetch_mask = static_cast<std::int64_t>(std::bit_floor(steps_per_line | 1U)) - 1;
    const bool ragged = width % V::kLanes != 0;
    for (std::int64_t row = 0; row < rows; row += kTileRows) {
      const std::int64_t height = std::min<std::int64_t>(kTileRows, rows - row);
      const Tile target =
          ragged ? Tile{tile.a, tile.b, spare, kPanelWidth, tile.depth, false, tile.prefetch_mask} : tile;
      multiply_tile(height, ceil_div<std::int64_t>(width, V::kLanes), target, next_panel);
      for (std::int64_t i = 0; ragged && i < height; ++i) {
        float* c = tile.c + i * tile.c_row_stride;
        for (std::int64_t j = 0; j < width; ++j) c[j] = spare[i * kPanelWidth + j] + (tile.accumulate ? c[j] : 0);
      }
      tile.a += kTileRows * kBlockStride;
      tile.c += kTileRows * tile.c_row_stride;
    }
  }

  static void multiply(const Product<float>& p, float* block) {
    float* panel = block + kBlockValues;
    const auto panel_at = [&](std::int64_t k, std::int64_t column) {
      if (column >= p.n) {
        column = 0;
        k = k + kDepth < p.k ? k + kDepth : 0;
      }
      return Prefetcher(p.b.from(k, column), std::min(kDepth, p.k - k), std::min(kPanelWidth, p.n - column));
    };
    // Even blocks, in whole tiles and whole transposed squares.
    const std::int64_t block_rows = round_up<std::int64_t>(ceil_div(p.m, ceil_div(p.m, kBlockRows)), 48);
    for (std::int64_t row = 0; row < p.m; row += block_rows) {
      const std::int64_t rows = std::min(block_rows, p.m - row);
      for (std::int64_t k = 0; k < p.k; k += kDepth) {
        const std::int64_t depth = std::min(kDepth, p.k - k);
        copy_matrix<kBytes>(p.a.from(row, k), rows, depth, block, kBlockStride);
        for (std::int64_t column = 0; column < p.n; column += kPanelWidth) {
          const std::int64_t width = std::min(kPanelWidth, p.n - column);
          if (width % V::kLanes != 0) std::fill_n(panel, depth * kPanelWidth, 0.0F);
          copy_matrix<kBytes>(p.b.from(k, column), depth, width, panel, kPanelWidth);
          const Tile first{block,          panel, p.c + row * p.c_row_stride + column,
                           p.c_row_stride, depth, p.accumulate || k > 0};
          multiply_panel(first, rows, width, panel_at(k, column + kPanelWidth), panel + kPanelValues);
        }
      }
    }
  }
};

}  // namespace

std::size_t skinny_gemm_workspace_bytes() {
  return static_cast<std::size_t>(thread_count() * kThreadValues) * sizeof(float);
}

void skinny_gemm(const Product<float>& product, std::byte* workspace) {
  // Threads split the longer side of c, so that each packs only its own part of the larger factor.
  const bool by_columns = product.n >= product.m;
  const std::int64_t count = by_columns ? product.n : product.m;
  parallel_ranges(count, kLineValues, [&](Range range, int part) {
    Product<float> piece = product;
    if (by_columns) {
      piece.n = range.size();
      piece.b = product.b.from(0, range.begin);
      piece.c += range.begin;
    } else {
      piece.m = range.size();
      piece.a = product.a.from(range.begin, 0);
      piece.c += range.begin * product.c_row_stride;
    }
    float* scratch = reinterpret_cast<float*>(workspace) + part * kThreadValues;
    vectorized([=](auto bytes) { Multiplier<decltype(bytes)::value>::multiply(piece, scratch); });
  });
}

}  // namespace tutti::cpu
