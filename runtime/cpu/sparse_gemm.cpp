#include "runtime/cpu/sparse_gemm.h"

#include <bit>

#include "runtime/cpu/cache_size.h"
#include "runtime/cpu/gemm_tile.h"
#include "runtime/cpu/product_blocks.h"
#include "runtime/cpu/skinny_gemm.h"

// Each row of a becomes a list of its nonzero values. A row of c, eight vectors wide, then adds up the rows of a panel
// of b that the list names. That takes a load for each multiplication, so the panel must stay in the level 1 cache.
namespace tutti::cpu {
namespace {

constexpr int kVectors = 8;
constexpr std::int64_t kLine = kLineValues<float>;
constexpr std::int64_t kMostRows = 128;
constexpr std::int64_t kMostWidth = kVectors * kLine;
constexpr std::int64_t kMostDepth = 96;
constexpr std::int64_t kMostPanels = 8;
constexpr std::int64_t kMostLists = 12 * kMostRows;

struct Scratch {
  alignas(64) std::array<float, kMostDepth * kMostWidth> panel;
  alignas(64) std::array<float, kMostPanels * kMostRows * kMostWidth> sums;  // between two pieces of the depth
  std::array<float, kMostLists * kMostDepth> values;
  std::array<std::uint8_t, kMostLists * kMostDepth> depths;  // of each value, within its piece
  std::array<std::int32_t, kMostLists + 1> starts;           // of the list for each piece and row
};

template <int kBytes>
class Multiplier {
  using V = Simd<float, kBytes>;
  using Sums = std::array<V, kVectors>;
  static constexpr std::int64_t kWidth = std::int64_t{kVectors} * V::kLanes;
  static constexpr std::int64_t kDepth = kBytes == 64 ? 64 : kMostDepth;

 public:
  explicit Multiplier(Scratch& scratch) : scratch_(scratch) {}

  void multiply(const Product<float>& whole) {
    for_each_block(whole.m, kMostRows, kLine, [&](Range rows) {
      for_each_block(whole.k, kMostLists / kMostRows * kDepth, kLine, [&](Range terms) {
        const Product<float> p = whole.rows(rows).terms(terms);
        pieces_ = ceil_div(p.k, kDepth);
        make_lists(p);
        multiply_slices(p);
      });
    });
  }

 private:
  [[nodiscard]] Range terms_of(const Product<float>& p, std::int64_t piece) const {
    return blocked_share_of(p.k, kLine, piece, pieces_);
  }

  void make_lists(const Product<float>& p) const {
    float* values = scratch_.values.data();
    std::uint8_t* depths = scratch_.depths.data();
    std::int32_t* start = scratch_.starts.data();
    std::int64_t count = *start = 0;
    for (std::int64_t piece = 0; piece < pieces_; ++piece) {
      const Range terms = terms_of(p, piece);
      const std::int64_t depth = terms.size();
      for (std::int64_t first = 0; first < p.m; first += kLine) {
        const std::int64_t rows = std::min(kLine, p.m - first);
        Matrix<float> a = p.a.from(first, terms.begin);
        if (a.column_stride != 1) {
          copy_matrix<kBytes>(a, rows, depth, scratch_.panel.data(), kDepth);
          a = {scratch_.panel.data(), kDepth};
        }
        for (std::int64_t row = 0; row < rows; ++row) {
          const float* from = a.data + row * a.row_stride;
#pragma GCC unroll 4
          for (std::int64_t k = 0; k < depth; ++k) {
            const auto bits = std::bit_cast<std::uint32_t>(from[k]);
            values[count] = std::bit_cast<float>(bits);
            depths[count] = static_cast<std::uint8_t>(k);
            count += bits << 1U != 0 ? 1 : 0;  // either sign of zero
          }
          *++start = static_cast<std::int32_t>(count);
        }
      }
    }
  }

  // A slice of b arrives while the one before it is used. Given room in the cache, it is long in the direction in which
  // b lies in memory, which lets the CPU's own prefetcher help.
  void multiply_slices(const Product<float>& p) const {
    const std::int64_t room = cache_bytes() / 4 / std::int64_t{sizeof(float) * kWidth};  // in rows of a panel
    const bool is_row_major = p.b.column_stride == 1;
    const std::int64_t width =
        kWidth * (is_row_major ? std::clamp<std::int64_t>(room / (kDepth + p.m), 1, kMostPanels) : 1);
    const std::int64_t slices = is_row_major ? pieces_ : std::min(pieces_, ceil_div(p.k, room));
    const auto columns_from = [&](std::int64_t first) {
      return Range{std::min(first, p.n), std::min(first + width, p.n)};
    };
    const auto lines_in = [&](std::int64_t slice, Range columns) {
      const Range pieces = share_of(pieces_, slice, slices);
      return lines_of(p.b, {terms_of(p, pieces.begin).begin, terms_of(p, pieces.end - 1).end}, columns);
    };
    const std::int64_t lines_per_row = ceil_div(ceil_div(p.k, pieces_ * kLine) * kWidth, p.m);

    for_each_piece({0, p.n}, width, [&](Range columns) {
      for (std::int64_t slice = 0; slice < slices; ++slice) {
        FetchBetweenTiles<float> fetch{
            slice + 1 < slices ? lines_in(slice + 1, columns) : lines_in(0, columns_from(columns.end)), lines_per_row};
        const Range pieces = share_of(pieces_, slice, slices);
        for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
          multiply_piece(p.columns(columns), piece, fetch);
        }
      }
    });
  }

  void multiply_piece(const Product<float>& slice, std::int64_t piece, FetchBetweenTiles<float>& fetch) const {
    const Range terms = terms_of(slice, piece);
    const bool is_last = piece + 1 == pieces_;
    for_each_piece({0, slice.n}, kWidth, [&](Range columns) {
      const Product<float> p = slice.columns(columns);
      float* sums = scratch_.sums.data() + columns.begin * p.m;
      pack_panel<kBytes, kWidth>(p.b.from(terms.begin, 0), terms.size(), p.n, scratch_.panel.data());
      multiply_panel(p, piece, is_last && p.n == kWidth, sums, fetch);
      if (is_last && p.n < kWidth) finish_from(sums, kWidth, p);
    });
  }

  void multiply_panel(const Product<float>& p, std::int64_t piece, bool finishes, float* kept_sums,
                      FetchBetweenTiles<float>& ahead) const {
    compiled_for(VectorBytes<kBytes>{}, [=, &ahead, &scratch = scratch_](auto) {
      constexpr std::int64_t kRowsAhead = 6;
      FetchBetweenTiles<float> fetch = ahead;
      const std::int32_t* starts = scratch.starts.data() + piece * p.m;
      for (std::int64_t row = 0; row < p.m; ++row) {
        float* kept = kept_sums + row * kWidth;
        Sums sums{};
        if (piece > 0) unrolled<kVectors>([&](int i) { sums[i].load(kept + i * V::kLanes); });
        fetch.before_tile();
        if (finishes) {
          const bool wraps = row + kRowsAhead >= p.m;
          const float* c = p.c + (row + kRowsAhead - (wraps ? p.m : 0)) * p.c_row_stride + (wraps ? kWidth : 0);
          unrolled<kWidth / kLine>([&](int line) { __builtin_prefetch(c + line * kLine, 1, 3); });
        }
        add_rows(scratch, {starts[row], starts[row + 1]}, sums);
        if (finishes) {
          finish_tile<kVectors>(sums, p, row, 0);
        } else {
          unrolled<kVectors>([&](int i) { sums[i].store(kept + i * V::kLanes); });
        }
      }
      ahead = fetch;
    });
  }

  static void add_rows(const Scratch& scratch, Range list, Sums& sums) {
    for (std::int64_t entry = list.begin; entry < list.end; ++entry) {
      const float* row = scratch.panel.data() + scratch.depths[entry] * kWidth;
      asm("" : "+r"(row));  // or each load gets an index register, which splits it in two on Intel's cores
      unrolled<kVectors>([&, value = scratch.values[entry]](int i) {
        V b;
        b.load(row + i * V::kLanes);
        sums[i].lanes += value * b.lanes;
      });
    }
  }

  Scratch& scratch_;
  std::int64_t pieces_ = 0;
};

void multiply_share(const Product<float>& share, std::byte* scratch) {
  vectorized([&share, scratch](auto bytes) {
    Multiplier<decltype(bytes)::value>(*reinterpret_cast<Scratch*>(scratch)).multiply(share);
  });
}

constexpr SerialMultiplier kMultiplier{multiply_share, sizeof(Scratch)};

}  // namespace

std::size_t sparse_gemm_workspace_bytes() { return kMultiplier.workspace_bytes(); }

void sparse_gemm(const Product<float>& product, std::byte* workspace) {
  kMultiplier.multiply_in_parallel(product, workspace);
}

bool sparse_gemm_pays(std::int64_t m, std::int64_t n, std::int64_t k) {
  // Where m and k are both long, gemm() runs near the peak, and listing a transposed a costs more than it saves.
  // With a few rows, it packs nothing.
  return vector_level() != VectorLevel::baseline && m > kThinRows && n >= 256 && k >= 32 && std::min(m, k) <= 256;
}

}  // namespace tutti::cpu
