#pragma once

#include "runtime/cpu/copy_matrix.h"
#include "runtime/math/functions.h"

// Moves a tile between a tensor, where it has any strides and dtype, and a packed row-major buffer.
namespace tutti::cpu {

struct Tile {
  std::int64_t rows = 0, columns = 0;
  std::int64_t row_stride = 0, column_stride = 0;

  [[nodiscard]] bool is_packed() const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }
  [[nodiscard]] Tile as_one_row_if_packed() const { return is_packed() ? Tile{1, rows * columns, 0, 1} : *this; }
};

// Only the common pairs of types are compiled for each instruction set.
template <class T, class Stored, class Body>
void vectorized_if_common(Body body) {
  if constexpr (std::is_same_v<T, Stored> || (std::is_same_v<T, float> && !std::is_same_v<Stored, double>)) {
    vectorized(body);
  } else {
    body(VectorBytes<16>{});
  }
}

template <class T, class Stored>
void load_tile(const std::byte* first, Tile given, T* buffer) {
  const auto* source = reinterpret_cast<const Stored*>(first);
  vectorized_if_common<T, Stored>([=, tile = given.as_one_row_if_packed()]([[maybe_unused]] auto bytes) {
    if constexpr (std::is_same_v<T, Stored>) {
      if (tile.column_stride == 1 || (tile.row_stride == 1 && tile.column_stride != 0)) {
        return copy_matrix<decltype(bytes)::value>(Matrix<T>{source, tile.row_stride, tile.column_stride}, tile.rows,
                                                   tile.columns, buffer, tile.columns);
      }
    }
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const Stored* from = source + row * tile.row_stride;
      T* to = buffer + row * tile.columns;
      if (tile.column_stride == 0) {
        for_lanes(0, tile.columns, [to, value = T(*from)](std::int64_t i) { to[i] = value; });
      } else if (tile.column_stride == 1) {
        for_lanes(0, tile.columns, [=](std::int64_t i) { to[i] = T(from[i]); });
      } else {
        for (std::int64_t i = 0; i < tile.columns; ++i) to[i] = T(from[i * tile.column_stride]);
      }
    }
  });
}

template <class T, class Stored>
void store_tile(const T* buffer, std::byte* first, Tile given, bool accumulate) {
  auto* destination = reinterpret_cast<Stored*>(first);
  vectorized_if_common<T, Stored>([=, tile = given.as_one_row_if_packed()](auto) {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      const T* from = buffer + row * tile.columns;
      Stored* to = destination + row * tile.row_stride;
      if (tile.column_stride != 1) {
        for (std::int64_t i = 0; i < tile.columns; ++i, to += tile.column_stride) {
          *to = math::stored_as<Stored>(accumulate ? T(*to) + from[i] : from[i]);
        }
      } else if (accumulate) {
        for_lanes(0, tile.columns, [=](std::int64_t i) { to[i] = math::stored_as<Stored>(T(to[i]) + from[i]); });
      } else {
        for_lanes(0, tile.columns, [=](std::int64_t i) { to[i] = math::stored_as<Stored>(from[i]); });
      }
    }
  });
}

// In registers, since rows are often only a few of them long.
template <math::Combine kCombine, int kBytes, class T>
T fold_run(const T* values, std::int64_t count) {
  using V = Simd<T, kBytes>;
  const auto join = [](auto a, auto b) {
    if constexpr (kCombine == math::Combine::sum) return a + b;
    // Two choices with different values, or GCC would join their masks, and do that lane by lane.
    const auto extreme = (kCombine == math::Combine::max ? b > a : b < a) ? b : a;
    return b != b ? b + b : extreme;  // NOLINT(misc-redundant-expression): a test for NaN that vectors can take too
  };
  T total = math::identity_of<T>(kCombine);
  std::int64_t done = 0;
  if (count >= V::kLanes) {
    V first;
    V second;
    V next;
    first.load(values);
    second.lanes = typename V::Vector{} + total;
    for (done = V::kLanes; done + V::kLanes <= count; done += V::kLanes) {
      next.load(values + done);
      second.lanes = join(second.lanes, next.lanes);
      std::swap(first, second);
    }
    std::array<T, V::kLanes> lanes;
    first.lanes = join(first.lanes, second.lanes);
    first.store(lanes.data());
#pragma GCC unroll 4
    for (int half = V::kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < half; ++i) lanes[i] = join(lanes[i], lanes[half + i]);
    }
    total = lanes[0];
  }
  for (; done < count; ++done) total = join(total, values[done]);
  return total;
}

// Joins a packed tile into `totals`, whose strides are 0 along what is reduced.
template <class T, math::Combine kCombine>
void fold_tile(const T* values, Tile tile, double* totals) {
  vectorized([=](auto bytes) {
    const auto join = [](auto a, auto b) { return math::combined(kCombine, a, b); };
    const bool is_one_run = tile.column_stride == 0 && tile.row_stride == 0;
    const std::int64_t length = is_one_run ? tile.rows * tile.columns : tile.columns;
    for (std::int64_t row = 0; row < (is_one_run ? 1 : tile.rows); ++row) {
      const T* from = values + row * length;
      double* to = totals + row * tile.row_stride;
      if (tile.column_stride == 0) {
        *to = join(*to, double{fold_run<kCombine, decltype(bytes)::value>(from, length)});
      } else {
        for_lanes(0, length, [=](std::int64_t i) { to[i] = join(to[i], double{from[i]}); });
      }
    }
  });
}

}  // namespace tutti::cpu
