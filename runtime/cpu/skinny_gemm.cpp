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
template <int kBytes, class Factor>
class Multiplier {
  using Tile = Tiles<float, kBytes, Factor>;
  static constexpr std::int64_t kTerms = kTermsIn<Factor>;
  static constexpr std::int64_t kPanelWidth = Tile::kPanelWidth;

 public:
  explicit Multiplier(Factor* scratch)
      : current_(scratch), next_(current_ + kBufferValues), block_(next_ + kBufferValues) {}

  void multiply(const Product<float>& p) {
    if constexpr (kTerms == 1) {
      if (p.m <= kThinRows && p.k >= kLeastDotLength && p.a.column_stride == 1 && p.b.row_stride == 1) return dot(p);
    }
    if (p.m <= kFewRows && p.m < p.n && p.k * p.n > kBufferValues) return stream_b(p);
    const std::int64_t depth = std::clamp(depth_of<Factor>(p.k), kMostDepth / 4, kMostDepth);
    for_each_block(p.n, block_values_ / depth / kPanelWidth * kPanelWidth, kPanelWidth, [&](Range columns) {
      for_each_block(p.k, kMostDepth * kTerms, kLine * kTerms, [&](Range terms) {
        const Product<float> block = p.columns(columns).terms(terms);
        pack_block(block);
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
    const std::int64_t width =
        is_row_major ? std::max<std::int64_t>(block_values_ / 4 / (kDepth * kTerms) / kPanelWidth, 1) * kPanelWidth
                     : kPanelWidth;
    const std::int64_t fitting = block_values_ / 2 / (std::max(p.m, kPanelWidth * kTerms) * (kDepth + kLine));
    const std::int64_t layers_per_slice = is_row_major ? 1 : std::max<std::int64_t>(fitting, 1);
    const std::int64_t layers = ceil_div(p.k, kDepth * kTerms);
    const auto start_of = [&](std::int64_t layer) {
      return layer < layers ? blocked_share_of(p.k, kLine * kTerms, layer, layers).begin : p.k;
    };
    const auto slice_terms = [&](std::int64_t first) {
      return Range{start_of(first), start_of(first + layers_per_slice)};
    };
    const auto tiles = ceil_div<std::int64_t>(p.m, kTileRows);

    for (std::int64_t first = 0; first < layers; first += layers_per_slice) {
      const Range terms = slice_terms(first);
      const std::int64_t stride =
          round_up(depth_of<Factor>(terms.size()), kLine) | kLine;  // spreads over the cache's sets
      copy_a<kBytes>(p.a.from(0, terms.begin), p.m, terms.size(), block_, stride);
      for (std::int64_t index = 0; index * width < p.n; ++index) {
        const Range next = piece(index + 1, width, p.n);
        FetchWithinTiles<float> fetch(next.size() > 0
                                          ? lines_of(p.b, terms, next)
                                          : lines_of(p.b, slice_terms(first + layers_per_slice), piece(0, width, p.n)),
                                      kPanelWidth * kTerms, tiles);
        for (std::int64_t layer = first; start_of(layer) < terms.end; ++layer) {
          pack_and_multiply(p.columns(piece(index, width, p.n)).terms({start_of(layer), start_of(layer + 1)}),
                            {block_ + (start_of(layer) - terms.begin) / kTerms, stride}, fetch);
        }
      }
    }
  }

  void pack_and_multiply(const Product<float>& p, Matrix<Factor> a, FetchWithinTiles<float>& fetch) const {
    for (std::int64_t index = 0; index * kPanelWidth < p.n; ++index) {
      const Product<float> part = p.columns(piece(index, kPanelWidth, p.n));
      pack_panel<kBytes, kPanelWidth>(part.b, p.k, part.n, current_);
      const auto panel = part.of(a, {current_, 0}, depth_of<Factor>(p.k));
      for (std::int64_t tile = 0; tile * kTileRows < p.m; ++tile) {
        Tile::multiply(panel.rows(piece(tile, kTileRows, p.m)), fetch);
      }
    }
  }

  // In the order in which b lies in memory.
  void pack_block(const Product<float>& p) const {
    const std::int64_t terms = p.b.column_stride == 1 ? 8 : p.k;
    for (std::int64_t k = 0; k < p.k; k += terms) {
      for (std::int64_t column = 0; column < p.n; column += kPanelWidth) {
        pack_panel<kBytes, kPanelWidth>(p.b.from(k, column), std::min(terms, p.k - k),
                                        std::min(kPanelWidth, p.n - column),
                                        block_ + column * depth_of<Factor>(p.k) + k / kTerms * kPanelWidth);
      }
    }
  }

  // A row of tiles needs as many lines of a as this, in either of its layouts.
  static std::int64_t lines_per_tile(const Product<float>& p) {
    return ceil_div(kTileRows * ceil_div(p.k, kLine), ceil_div(p.n, kPanelWidth));
  }

  void stream_a(const Product<float>& p) const {
    const std::int64_t lines = lines_per_tile(p);
    for (std::int64_t tile = 0; tile * kTileRows < p.m; ++tile) {
      FetchBetweenTiles<float> fetch{lines_of(p.a, piece(tile + 1, kTileRows, p.m), {0, p.k}), lines};
      const Product<float> row = p.rows(piece(tile, kTileRows, p.m));
      const Matrix<Factor> a = as_factors<kBytes>(row.a, row.m, p.k, current_);
      Tile::multiply(row.of(a, {block_, 0}, depth_of<Factor>(p.k)), fetch);
    }
  }

  // Gives each tile of a slab its own [depth, kTileRows]. Copies of 8 values overlap, and each mends the one before.
  static void spread_over_tiles(Matrix<Factor> a, std::int64_t rows, std::int64_t depth, bool has_room, Factor* slab) {
    using Eight = Simd<Factor, 32>;
    for (std::int64_t k = 0; k < depth; ++k) {
      const Factor* from = a.from(0, k).data;
      Factor* to = slab + k * kTileRows;
      if (has_room) {
        for (std::int64_t tile = 0; tile < kSlabTiles; ++tile) {
          Eight values;
          values.load(from + tile * kTileRows);
          values.store(to + tile * kSlabTileValues);
        }
        continue;
      }
      std::int64_t left = rows;
      for (; left >= kTileRows; left -= kTileRows, from += kTileRows, to += kSlabTileValues) {
        std::memcpy(to, from, kTileRows * sizeof(Factor));
      }
      for (std::int64_t i = 0; i < kTileRows - 1; ++i) {
        if (i < left) to[i] = from[i];
      }
    }
  }

  static void pack_slab(const Product<float>& p, Range rows, Range terms, Factor* slab) {
    const bool is_whole = rows.size() == kSlabRows;
    if constexpr (kTerms == 1) {
      spread_over_tiles(p.a.from(rows.begin, terms.begin), rows.size(), terms.size(), is_whole && rows.end + 2 <= p.m,
                        slab + terms.begin * kTileRows);
    } else {
      constexpr std::int64_t kDepth = 32;
      alignas(64) std::array<Factor, kDepth * kSlabRows + kLine> pairs;
      for_each_piece(terms, kDepth * kTerms, [&](Range some) {
        copy_b<kBytes>(p.a.from(rows.begin, some.begin).transposed(), some.size(), rows.size(), pairs.data(),
                       kSlabRows);
        spread_over_tiles({pairs.data(), 1, kSlabRows}, rows.size(), depth_of<Factor>(some.size()), is_whole,
                          slab + some.begin / kTerms * kTileRows);
      });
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
      const Range terms = piece(place, round_up(ceil_div(p.k, kSlabTiles), kTerms), rows.size() > 0 ? p.k : 0);
      FetchBetweenTiles<float> fetch{lines_of(p.a, rows, terms), lines};
      const Matrix<Factor> a{current_ + place * kSlabTileValues, 1, kTileRows};
      Tile::multiply(p.rows(piece(tile, kTileRows, p.m)).of(a, {block_, 0}, depth_of<Factor>(p.k)), fetch);
      pack_slab(p, rows, terms, next_);
      if (place == kSlabTiles - 1) std::swap(current_, next_);
    }
  }

  Factor* current_;
  Factor* next_;
  Factor* block_;
  std::int64_t block_values_ = block_values(cache_bytes());
};

template <class Factor>
void multiply_share(const Product<float>& share, std::byte* scratch) {
  vectorized_for<Factor>([=](auto bytes) {
    Multiplier<decltype(bytes)::value, Factor>(reinterpret_cast<Factor*>(scratch)).multiply(share);
  });
}

template <class Factor>
constexpr SerialMultiplier kMultiplier{multiply_share<Factor>, kThreadValues * sizeof(Factor)};

}  // namespace

std::size_t skinny_gemm_workspace_bytes() { return kMultiplier<float>.workspace_bytes(); }

void skinny_gemm(const Product<float>& product, std::byte* workspace) {
  kMultiplier<float>.multiply_in_parallel(product, workspace);
}

void bf16_gemm(const Product<float>& product, std::byte* workspace) {
  kMultiplier<Bf16Pair>.multiply_in_parallel(product, workspace);
}

}  // namespace tutti::cpu
