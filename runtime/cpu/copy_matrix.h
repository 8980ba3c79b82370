#pragma once

#include <array>
#include <utility>

#include "runtime/cpu/matrix.h"
#include "runtime/cpu/simd.h"

// For use inside vectorized().
namespace tutti::cpu {

namespace detail {

// Where a lane comes from in one round of a transposition, counting through the upper row and then the lower. Blocks of
// 16 bytes and more change places. Within 16 bytes the rows interleave, which takes one instruction on any CPU.
template <int kBlock, class V>
constexpr int source_lane(int lane, bool is_lower) {
  constexpr int kGroup = 16 * V::kLanes / static_cast<int>(sizeof(V));
  if (kBlock >= kGroup) return ((lane & kBlock) != 0 ? V::kLanes : 0) + (lane & ~kBlock) + (is_lower ? kBlock : 0);
  return lane % 2 * V::kLanes + lane / kGroup * kGroup + (lane % kGroup + (is_lower ? kGroup : 0)) / 2;
}

template <int... kSource, class V>
void shuffle(V& result, const V& a, const V& b) {
#if __has_builtin(__builtin_shufflevector)
  result.lanes = __builtin_shufflevector(a.lanes, b.lanes, kSource...);
#else
  result.lanes = typename V::Vector{(kSource < V::kLanes ? a : b).lanes[kSource % V::kLanes]...};
#endif
}

template <int kBlock, class V, int... kLane>
void mix_rows(V& upper, V& lower, std::integer_sequence<int, kLane...> /*lanes*/) {
  const V a = upper;
  const V b = lower;
  shuffle<source_lane<kBlock, V>(kLane, false)...>(upper, a, b);
  shuffle<source_lane<kBlock, V>(kLane, true)...>(lower, a, b);
}

template <int kBlock, class V>
void transpose_tile(V* rows) {
#pragma GCC unroll 16
  for (int row = 0; row < V::kLanes; ++row) {
    if ((row & kBlock) == 0) {
      mix_rows<kBlock>(rows[row], rows[row | kBlock], std::make_integer_sequence<int, V::kLanes>{});
    }
  }
  if constexpr (kBlock > 1) transpose_tile<kBlock / 2>(rows);
}

}  // namespace detail

// Fills a row-major [rows, columns]. load(vector, row, column) reads on along the source's rows if it is row-major, and
// else down its columns. value(row, column) serves at the edges.
template <int kBytes, class T, class Load, class Value>
void copy_in_vectors(bool is_row_major, std::int64_t rows, std::int64_t columns, T* destination,
                     std::int64_t row_stride, Load load, Value value) {
  using V = Simd<T, kBytes>;
  constexpr int kLanes = V::kLanes;
  const std::int64_t whole_columns = columns - columns % kLanes;
  const std::int64_t whole_rows = is_row_major ? rows : rows - rows % kLanes;
  if (is_row_major) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < whole_columns; column += kLanes) {
        V values;
        load(values, row, column);
        values.store(destination + row * row_stride + column);
      }
    }
  } else {
    for (std::int64_t column = 0; column < whole_columns; column += kLanes) {
      for (std::int64_t row = 0; row < whole_rows; row += kLanes) {
        std::array<V, kLanes> storage;
        V* tile = storage.data();
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) load(tile[i], row, column + i);
        detail::transpose_tile<kLanes / 2>(tile);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) tile[i].store(destination + (row + i) * row_stride + column);
      }
    }
  }
  for (std::int64_t row = whole_columns == columns ? whole_rows : 0; row < rows; ++row) {
    for (std::int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      destination[row * row_stride + column] = value(row, column);
    }
  }
}

// Copies `source` [rows, columns] into row-major order.
template <int kBytes, class T>
void copy_matrix(Matrix<T> source, std::int64_t rows, std::int64_t columns, T* destination, std::int64_t row_stride) {
  const bool is_row_major = source.column_stride == 1;
  const auto load = [=](auto& values, std::int64_t i, std::int64_t j) {
    values.load(source.data + (is_row_major ? i * source.row_stride + j : j * source.column_stride + i));
  };
  copy_in_vectors<kBytes>(is_row_major, rows, columns, destination, row_stride, load,
                          [=](std::int64_t i, std::int64_t j) { return *source.from(i, j).data; });
}

}  // namespace tutti::cpu
