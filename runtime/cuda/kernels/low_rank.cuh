#pragma once

#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/math/low_rank.h"
#include "runtime/ops/low_rank.h"

// The kernels of the low-rank ops. One launch serves all tensors: the grid's y axis picks one from a table. A tile is
// the work of one warp, whose lanes lie along a row.
namespace tutti::cuda {

// How many rows, or columns of a factor, a thread takes at once. Where fewer are left, the last stands in for the rest.
inline constexpr int kGroup = 4;

inline constexpr std::int64_t kSliceColumns = 1024;
inline constexpr std::int64_t kSliceRows = 128;

// The partial results of a product: [count, values] at `partials`, whose sum belongs at `result`.
struct Slices {
  std::int64_t count, values, partials, result;
};

TUTTI_PORTABLE std::int64_t row_groups(const ops::FactoredMatrix& m) { return ceil_div<std::int64_t>(m.rows, kGroup); }
TUTTI_PORTABLE std::int64_t strips(const ops::FactoredMatrix& m) {
  return ceil_div<std::int64_t>(m.columns, kWarpSize);
}
TUTTI_PORTABLE std::int64_t left_tiles(const ops::FactoredMatrix& m) {
  return row_groups(m) * ceil_div(m.columns, kSliceColumns);
}
TUTTI_PORTABLE std::int64_t right_tiles(const ops::FactoredMatrix& m) {
  return strips(m) * ceil_div(m.rows, kSliceRows);
}
TUTTI_PORTABLE std::int64_t product_tiles(const ops::FactoredMatrix& m) { return strips(m) * row_groups(m); }

// body(tile / across, tile % across, lane)
template <class Body>
__device__ __forceinline__ void for_each_tile(std::int64_t tiles, std::int64_t across, Body body) {
  for (std::int64_t tile = thread_in_grid() / kWarpSize; tile < tiles; tile += threads_in_grid() / kWarpSize) {
    body(tile / across, tile % across, static_cast<int>(threadIdx.x % kWarpSize));
  }
}

// x[first * stride] and the next ones, of `count` in all.
template <class T>
__device__ __forceinline__ Pack<T, kGroup> load_group(const T* x, std::int64_t first, std::int64_t count,
                                                      std::int64_t stride) {
  Pack<T, kGroup> values;
  unrolled<kGroup>([&](int i) { values[i] = x[std::min(first + i, count - 1) * stride]; });
  return values;
}

template <class T>
static __global__ void copy_whole(const ops::WholeTensor* tensors, const T* from, T* to, bool packs) {
  const ops::WholeTensor x = tensors[blockIdx.y];
  for (std::int64_t i = thread_in_grid(); i < x.count; i += threads_in_grid()) {
    to[(packs ? x.left : x.gradient) + i] = from[(packs ? x.gradient : x.left) + i];
  }
}

template <class T>
static __global__ void add_slices(const Slices* table, const T* partials, T* result, T* copy) {
  const Slices slices = table[blockIdx.y];
  for (std::int64_t i = thread_in_grid(); i < slices.values; i += threads_in_grid()) {
    T sum = 0;
    for (std::int64_t slice = 0; slice < slices.count; ++slice)
      sum += partials[slices.partials + slice * slices.values + i];
    result[slices.result + i] = sum;
    if (copy != nullptr) copy[slices.result + i] = sum;
  }
}

template <class T>
static __global__ void multiply_left(const ops::FactoredMatrix* matrices, const Slices* table, int rank,
                                     const T* gradients, const T* factors, T* residuals, T* partials) {
  const ops::FactoredMatrix m = matrices[blockIdx.y];
  const Slices slices = table[blockIdx.y];
  for_each_tile(left_tiles(m), slices.count, [&](std::int64_t group, std::int64_t slice, int lane) {
    const std::int64_t row = group * kGroup;
    const std::int64_t end = std::min((slice + 1) * kSliceColumns, m.columns);
    T* p = partials + slices.partials + slice * slices.values + row;
    for (int first = 0; first < rank; first += kGroup) {
      Pack<T, std::size_t{kGroup} * kGroup> sums{};
      for (std::int64_t j = slice * kSliceColumns + lane; j < end; j += kWarpSize) {
        const auto q = load_group(factors + m.factor + j, first, rank, m.columns);
        auto x = load_group(residuals + m.residual + j, row, m.rows, m.columns);
        if (first == 0) {
          const auto gradient = load_group(gradients + m.gradient + j, row, m.rows, m.columns);
          unrolled<kGroup>([&](int i) {
            if (row + i < m.rows) residuals[m.residual + (row + i) * m.columns + j] = x[i] += gradient[i];
          });
        }
        unrolled<kGroup * kGroup>([&](int s) { sums[s] += x[s % kGroup] * q[s / kGroup]; });
      }
      unrolled<kGroup * kGroup>([&](int s) {
        const T sum = sum_over_lanes(sums[s]);
        const int k = first + s / kGroup;
        if (lane == s && row + s % kGroup < m.rows && k < rank) p[k * m.rows + s % kGroup] = sum;
      });
    }
  });
}

template <class T>
__device__ double squared_norm_in_block(const T* x, std::int64_t count) {
  double sum = 0;
  for (std::int64_t i = threadIdx.x; i < count; i += kBlockSize) sum += double{x[i]} * x[i];
  return sum_over_block<1>({sum})[0];
}

// Gram-Schmidt, twice over, by one block. A thread keeps to its own rows.
template <class T>
static __global__ void orthonormalize(const ops::FactoredMatrix* matrices, int rank, T* left, double* wide_left) {
  const ops::FactoredMatrix m = matrices[blockIdx.y];
  double* wide = wide_left + m.left;
  const auto for_own_rows = [&](auto body) {
    for (std::int64_t i = threadIdx.x; i < m.rows; i += kBlockSize) body(i);
  };
  for (int k = 0; k < rank; ++k) {
    T* p = left + m.left + k * m.rows;
    double* column = wide + k * m.rows;
    for_own_rows([&](std::int64_t i) { column[i] = p[i]; });
    const double before = squared_norm_in_block(column, m.rows);
    const int groups = ceil_div(k, kGroup);
    for (int turn = 0; turn < 2 * groups; ++turn) {
      const int first = turn % groups * kGroup;
      Pack<double, kGroup> overlaps{};
      for_own_rows([&](std::int64_t i) {
        const auto earlier = load_group(wide + i, first, k, m.rows);
        unrolled<kGroup>([&](int e) { overlaps[e] += first + e < k ? earlier[e] * column[i] : 0; });
      });
      overlaps = sum_over_block<kGroup>(overlaps);
      for_own_rows([&](std::int64_t i) {
        const auto earlier = load_group(wide + i, first, k, m.rows);
        unrolled<kGroup>([&](int e) { column[i] -= overlaps[e] * earlier[e]; });
      });
    }
    const double scale = math::unit_scale(before, squared_norm_in_block(column, m.rows));
    for_own_rows([&](std::int64_t i) { p[i] = T(column[i] *= scale); });
  }
}

template <class T>
static __global__ void multiply_right(const ops::FactoredMatrix* matrices, const Slices* table, int rank,
                                      const T* residuals, const T* left, T* partials) {
  const ops::FactoredMatrix m = matrices[blockIdx.y];
  const Slices slices = table[blockIdx.y];
  for_each_tile(right_tiles(m), strips(m), [&](std::int64_t slice, std::int64_t strip, int lane) {
    const std::int64_t j = strip * kWarpSize + lane;
    const std::int64_t end = std::min((slice + 1) * kSliceRows, m.rows);
    T* q = partials + slices.partials + slice * slices.values + j;
    for (int first = 0; j < m.columns && first < rank; first += kGroup) {
      Pack<T, kGroup> sums{};
      for (std::int64_t row = slice * kSliceRows; row < end; ++row) {
        const T x = residuals[m.residual + row * m.columns + j];
        const auto p = load_group(left + m.left + row, first, rank, m.rows);
        unrolled<kGroup>([&](int k) { sums[k] += p[k] * x; });
      }
      unrolled<kGroup>([&](int k) {
        if (first + k < rank) q[(first + k) * m.columns] = sums[k];
      });
    }
  });
}

// By one block.
template <class T>
static __global__ void renew_factors(const ops::FactoredMatrix* matrices, int rank, const T* right, T* factors,
                                     bool* is_sound) {
  const ops::FactoredMatrix m = matrices[blockIdx.y];
  const T* q = right + m.right;
  const bool sound = math::is_sound_estimate(squared_norm_in_block(q, rank * m.columns));
  if (threadIdx.x == 0) is_sound[blockIdx.y] = sound;
  for (std::int64_t start = 0; start < rank * m.columns; start += m.columns) {
    const double norm = std::sqrt(squared_norm_in_block(q + start, m.columns));
    for (std::int64_t i = start + threadIdx.x; i < start + m.columns; i += kBlockSize) {
      factors[m.factor + i] = T(math::next_factor(q[i], norm, sound, i));
    }
  }
}

template <class T>
static __global__ void multiply_out(const ops::FactoredMatrix* matrices, int rank, const bool* is_sound, const T* left,
                                    const T* own_right, const T* right, T* gradients, T* residuals) {
  const ops::FactoredMatrix m = matrices[blockIdx.y];
  const bool sound = is_sound[blockIdx.y];
  for_each_tile(product_tiles(m), strips(m), [&](std::int64_t group, std::int64_t strip, int lane) {
    const std::int64_t row = group * kGroup;
    const std::int64_t j = strip * kWarpSize + lane;
    if (j >= m.columns) return;
    Pack<T, kGroup> estimate{};
    auto rest = load_group(residuals + m.residual + j, row, m.rows, m.columns);
    for (int k = 0; k < rank; ++k) {
      const auto p = load_group(left + m.left + k * m.rows, row, m.rows, 1);
      const std::int64_t at = m.right + k * m.columns + j;
      unrolled<kGroup>([&](int i) {
        estimate[i] += p[i] * right[at];
        rest[i] -= p[i] * own_right[at];
      });
    }
    unrolled<kGroup>([&](int i) {
      if (row + i >= m.rows) return;
      gradients[m.gradient + (row + i) * m.columns + j] = estimate[i];
      residuals[m.residual + (row + i) * m.columns + j] = sound ? rest[i] : 0;
    });
  });
}

}  // namespace tutti::cuda
