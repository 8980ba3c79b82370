#pragma once

#include <bit>
#include <cstddef>

#include "runtime/cpu/matrix.h"

// Ways to bring a product's next operands into the cache while it multiplies.
namespace tutti::cpu {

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

inline Prefetcher<float> lines_of(Matrix<float> matrix, Range rows, Range columns) {
  if (rows.size() == 0 || columns.size() == 0) return {};
  return {matrix.from(rows.begin, columns.begin), rows.size(), columns.size()};
}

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

}  // namespace tutti::cpu
