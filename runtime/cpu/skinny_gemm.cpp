#include "runtime/cpu/skinny_gemm.h"

#include <cstring>
#include <utility>

#include "runtime/cpu/gemm_tile.h"
#include "runtime/cpu/product_blocks.h"

namespace tutti::cpu {
namespace {

constexpr std::int64_t kLine = kLineValues<float>;
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kBlockValues = kMostDepth * 256;  // what stays in the level 2 cache
constexpr std::int64_t kFewRows = 144;
constexpr std::int64_t kSlabTiles = 8;
constexpr std::int64_t kSlabRows = kSlabTiles * kTileRows;  // whole cache lines of a transposed a
constexpr std::int64_t kSlabTileValues = kTileRows * kMostDepth + kLine;
constexpr std::int64_t kBufferValues = kMostDepth * 64;  // a panel or a slab
constexpr std::int64_t kThreadValues = kBlockValues + 2 * kBufferValues;

static_assert(kFewRows * (kMostDepth + kLine) <= kBlockValues && kSlabTiles * kSlabTileValues <= kBufferValues);

// The index-th range of `length` in [0, count); empty past the end.
Range piece(std::int64_t index, std::int64_t length, std::int64_t count) {
  return {std::min(index * length, count), std::min((index + 1) * length, count)};
}

// One factor is packed a block at a time, and the other streams past it.
template <int kBytes>
class Multiplier {
  using Tile = Tiles<float, kBytes>;
  static constexpr std::int64_t kPanelWidth = Tile::kPanelWidth;

 public:
  explicit Multiplier(float* scratch)
      : block_(scratch), current_(block_ + kBlockValues), next_(current_ + kBufferValues) {}

  void multiply(const Product<float>& p) {
    if (p.m <= kFewRows && p.m < p.n && p.k * p.n > kBlockValues / 4) {
      constexpr std::int64_t kDepth = kBytes == 64 ? 128 : kMostDepth;  // a panel stays in the level 1 cache
      return for_each_block(p.k, kDepth, kLine, [&](Range terms) { stream_b(p.terms(terms)); });
    }
    const std::int64_t depth = std::clamp(p.k, kMostDepth / 4, kMostDepth);
    for_each_block(p.n, kBlockValues / depth / kPanelWidth * kPanelWidth, kPanelWidth, [&](Range columns) {
      for_each_block(p.k, kMostDepth, kLine, [&](Range terms) {
        Product<float> block = p.columns(columns).terms(terms);
        pack_block(block);
        block.b.data = block_;
        if (block.a.column_stride == 1) {
          stream_a(block);
        } else {
          stream_transposed_a(block);
        }
      });
    });
  }

 private:
  // With few rows, fetching and packing b would take as long as multiplying if one waited for the other.
  void stream_b(Product<float> p) {
    const std::int64_t stride = round_up(p.k, kLine) | kLine;  // spreads the rows over the cache's sets
    copy_matrix<kBytes>(p.a, p.m, p.k, block_, stride);
    p.a = {block_, stride};
    const auto tiles = ceil_div<std::int64_t>(p.m, kTileRows);
    for (std::int64_t index = 0; index * kPanelWidth < p.n; ++index) {
      Product<float> panel = p.columns(piece(index, kPanelWidth, p.n));
      pack_panel<kBytes, kPanelWidth>(panel.b, p.k, panel.n, current_);
      panel.b.data = current_;
      const Range columns = piece(index + 1, kPanelWidth, p.n);
      FetchWithinTiles<float> fetch(lines_of(p.b, {0, p.k}, columns), kPanelWidth, tiles);
      for (std::int64_t tile = 0; tile < tiles; ++tile) Tile::multiply(panel.rows(piece(tile, kTileRows, p.m)), fetch);
    }
  }

  // In the order in which b lies in memory.
  void pack_block(const Product<float>& p) const {
    const std::int64_t depth = p.b.column_stride == 1 ? 8 : p.k;
    for (std::int64_t k = 0; k < p.k; k += depth) {
      for (std::int64_t column = 0; column < p.n; column += kPanelWidth) {
        pack_panel<kBytes, kPanelWidth>(p.b.from(k, column), std::min(depth, p.k - k),
                                        std::min(kPanelWidth, p.n - column), block_ + column * p.k + k * kPanelWidth);
      }
    }
  }

  // A row of tiles needs as many lines of a as this, in either of its layouts.
  static std::int64_t lines_per_tile(const Product<float>& p) {
    return ceil_div(kTileRows * ceil_div(p.k, kLine), ceil_div(p.n, kPanelWidth));
  }

  static void stream_a(const Product<float>& p) {
    const std::int64_t lines = lines_per_tile(p);
    for (std::int64_t tile = 0; tile * kTileRows < p.m; ++tile) {
      FetchBetweenTiles<float> fetch{lines_of(p.a, piece(tile + 1, kTileRows, p.m), {0, p.k}), lines};
      Tile::multiply(p.rows(piece(tile, kTileRows, p.m)), fetch);
    }
  }

  // Gives each tile of a slab its own [depth, kTileRows]. Copies of 8 values overlap, and each mends the one before.
  static void pack_slab(const Product<float>& p, Range rows, Range terms, float* slab) {
    using Eight = Simd<float, 32>;
    const bool has_room = rows.end - kTileRows + Eight::kLanes <= p.m && rows.size() == kSlabRows;
    for (std::int64_t k = terms.begin; k < terms.end; ++k) {
      const float* from = p.a.from(rows.begin, k).data;
      float* to = slab + k * kTileRows;
      if (has_room) {
        for (std::int64_t tile = 0; tile < kSlabTiles; ++tile) {
          Eight values;
          values.load(from + tile * kTileRows);
          values.store(to + tile * kSlabTileValues);
        }
        continue;
      }
      std::int64_t left = rows.size();
      for (; left >= kTileRows; left -= kTileRows, from += kTileRows, to += kSlabTileValues) {
        std::memcpy(to, from, kTileRows * sizeof(float));
      }
      for (std::int64_t i = 0; i < kTileRows - 1; ++i) {
        if (i < left) to[i] = from[i];
      }
    }
  }

  // Each piece of the next slab is packed as soon as it has arrived: lines that lie a power of two apart share a few of
  // the cache's sets, and would push each other out.
  void stream_transposed_a(const Product<float>& p) {
    const std::int64_t lines = lines_per_tile(p);
    pack_slab(p, piece(0, kSlabRows, p.m), {0, p.k}, current_);
    for (std::int64_t tile = 0; tile * kTileRows < p.m; ++tile) {
      const std::int64_t place = tile % kSlabTiles;
      const Range rows = piece(tile / kSlabTiles + 1, kSlabRows, p.m);
      const Range terms = piece(place, ceil_div(p.k, kSlabTiles), rows.size() > 0 ? p.k : 0);
      FetchBetweenTiles<float> fetch{lines_of(p.a, rows, terms), lines};
      Product<float> row = p.rows(piece(tile, kTileRows, p.m));
      row.a = {current_ + place * kSlabTileValues, 1, kTileRows};
      Tile::multiply(row, fetch);
      pack_slab(p, rows, terms, next_);
      if (place == kSlabTiles - 1) std::swap(current_, next_);
    }
  }

  float* block_;
  float* current_;
  float* next_;
};

}  // namespace

std::size_t skinny_gemm_workspace_bytes() {
  return static_cast<std::size_t>(thread_count() * kThreadValues) * sizeof(float);
}

void skinny_gemm(const Product<float>& product, std::byte* workspace) {
  for_each_share(product, kLine, [&](const Product<float>& share, int part) {
    float* scratch = reinterpret_cast<float*>(workspace) + part * kThreadValues;
    vectorized([=](auto bytes) { Multiplier<decltype(bytes)::value>(scratch).multiply(share); });
  });
}

}  // namespace tutti::cpu
