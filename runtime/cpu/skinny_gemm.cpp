#include "runtime/cpu/skinny_gemm.h"

#include <cstring>
#include <utility>

#include "runtime/cpu/cache_size.h"
#include "runtime/cpu/gemm_tile.h"
#include "runtime/cpu/product_blocks.h"
#include "runtime/cpu/thin_products.h"

namespace tutti::cpu {
namespace {

constexpr std::int64_t kLine = kLineValues<float>;
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kFewRows = 144;
constexpr std::int64_t kThinRows = 4;
constexpr std::int64_t kLeastDotLength = 64;
constexpr std::int64_t kSlabTiles = 8;
constexpr std::int64_t kSlabRows = kSlabTiles * kTileRows;  // whole cache lines of a transposed a
constexpr std::int64_t kSlabTileValues = kTileRows * kMostDepth + kLine;
constexpr std::int64_t kBufferValues = kMostDepth * 64;  // a panel or a slab

// A block stays in half of the level 2 cache.
constexpr std::int64_t block_values(std::int64_t cache) { return cache / 2 / std::int64_t{sizeof(float)}; }

constexpr std::int64_t kThreadValues = 2 * kBufferValues + block_values(kMostCacheBytes);

static_assert(kFewRows * (kMostDepth + kLine) <= block_values(kLeastCacheBytes));
static_assert(kSlabTiles * kSlabTileValues <= kBufferValues);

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
      : current_(scratch), next_(current_ + kBufferValues), block_(next_ + kBufferValues) {}

  void multiply(const Product<float>& p) {
    if (p.m <= kThinRows && p.k >= kLeastDotLength && p.a.column_stride == 1 && p.b.row_stride == 1) return dot(p);
    if (p.m <= kFewRows && p.m < p.n && p.k * p.n > kBufferValues) return stream_b(p);
    const std::int64_t depth = std::clamp(p.k, kMostDepth / 4, kMostDepth);
    for_each_block(p.n, block_values_ / depth / kPanelWidth * kPanelWidth, kPanelWidth, [&](Range columns) {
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
  // A linear layer on a sample or two reads its weights as they lie: too few rows would use a packed copy.
  static void dot(const Product<float>& p) {
    for_each_piece({0, p.n}, kRowGroup, [&](Range columns) {
      for_each_piece({0, p.m}, 2, [&](Range rows) {
        const Product<float> part = p.rows(rows).columns(columns);
        std::array<float, std::size_t{2} * kRowGroup> sums{};
        dot_rows<kBytes, float>({part.a.data, part.m, part.a.row_stride}, {part.b.data, part.n, part.b.column_stride},
                                p.k, [&](std::int64_t i, std::int64_t j, float sum) { sums[i * kRowGroup + j] = sum; });
        finish_from(sums.data(), kRowGroup, part);
      });
    });
  }

  // With few rows, fetching and packing b would take as long as multiplying if one waited for the other. So a slice of
  // b arrives while the one before it is used. Slices are long in the direction in which b lies in memory, which lets
  // the CPU's own prefetcher help.
  void stream_b(const Product<float>& p) {
    constexpr std::int64_t kDepth = kBytes == 64 ? 128 : kMostDepth;  // a panel stays in the level 1 cache
    const bool is_row_major = p.b.column_stride == 1;
    const std::int64_t width = is_row_major ? block_values_ / 4 / kDepth / kPanelWidth * kPanelWidth : kPanelWidth;
    const std::int64_t fitting = block_values_ / 2 / (std::max(p.m, kPanelWidth) * (kDepth + kLine));
    const std::int64_t layers_per_slice = is_row_major ? 1 : std::max<std::int64_t>(fitting, 1);
    const std::int64_t layers = ceil_div(p.k, kDepth);
    const auto start_of = [&](std::int64_t layer) {
      return layer < layers ? blocked_share_of(p.k, kLine, layer, layers).begin : p.k;
    };
    const auto slice_terms = [&](std::int64_t first) {
      return Range{start_of(first), start_of(first + layers_per_slice)};
    };
    const auto tiles = ceil_div<std::int64_t>(p.m, kTileRows);

    for (std::int64_t first = 0; first < layers; first += layers_per_slice) {
      const Range terms = slice_terms(first);
      const std::int64_t stride = round_up(terms.size(), kLine) | kLine;  // spreads the rows over the cache's sets
      copy_matrix<kBytes>(p.a.from(0, terms.begin), p.m, terms.size(), block_, stride);
      for (std::int64_t index = 0; index * width < p.n; ++index) {
        const Range next = piece(index + 1, width, p.n);
        FetchWithinTiles<float> fetch(next.size() > 0
                                          ? lines_of(p.b, terms, next)
                                          : lines_of(p.b, slice_terms(first + layers_per_slice), piece(0, width, p.n)),
                                      kPanelWidth, tiles);
        for (std::int64_t layer = first; start_of(layer) < terms.end; ++layer) {
          Product<float> part = p.columns(piece(index, width, p.n)).terms({start_of(layer), start_of(layer + 1)});
          part.a = {block_ + (start_of(layer) - terms.begin), stride};
          pack_and_multiply(part, fetch);
        }
      }
    }
  }

  void pack_and_multiply(const Product<float>& p, FetchWithinTiles<float>& fetch) const {
    for (std::int64_t index = 0; index * kPanelWidth < p.n; ++index) {
      Product<float> panel = p.columns(piece(index, kPanelWidth, p.n));
      pack_panel<kBytes, kPanelWidth>(panel.b, p.k, panel.n, current_);
      panel.b.data = current_;
      for (std::int64_t tile = 0; tile * kTileRows < p.m; ++tile) {
        Tile::multiply(panel.rows(piece(tile, kTileRows, p.m)), fetch);
      }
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

  float* current_;
  float* next_;
  float* block_;
  std::int64_t block_values_ = block_values(cache_bytes());
};

void multiply_share(const Product<float>& share, std::byte* scratch) {
  vectorized(
      [=](auto bytes) { Multiplier<decltype(bytes)::value>(reinterpret_cast<float*>(scratch)).multiply(share); });
}

constexpr SerialMultiplier kMultiplier{multiply_share, kThreadValues * sizeof(float)};

}  // namespace

std::size_t skinny_gemm_workspace_bytes() { return kMultiplier.workspace_bytes(); }

void skinny_gemm(const Product<float>& product, std::byte* workspace) {
  kMultiplier.multiply_in_parallel(product, workspace);
}

}  // namespace tutti::cpu
