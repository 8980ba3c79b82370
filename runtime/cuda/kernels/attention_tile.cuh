#pragma once

#include "runtime/cuda/kernels/reduce.cuh"

// Products on a block's tile of 64 by 64 values, of which each thread keeps a patch of 4 by 4 in registers. The factors
// pass through shared memory in slabs, so they may have any depth. All threads of a block must make these calls.
namespace tutti::cuda {

inline constexpr int kTile = 64;
inline constexpr int kPatch = 4;
inline constexpr int kPatchesAcross = kTile / kPatch;
static_assert(kPatchesAcross * kPatchesAcross == kBlockSize);

template <class W>
using Patch = Pack<Pack<W, kPatch>, kPatch>;

__device__ inline int patch_row() { return static_cast<int>(threadIdx.x) / kPatchesAcross * kPatch; }
__device__ inline int patch_column() { return static_cast<int>(threadIdx.x) % kPatchesAcross * kPatch; }

template <class Body>
__device__ __forceinline__ void for_each_in_patch(Body body) {
  unrolled<kPatch>([&](int i) { unrolled<kPatch>([&](int j) { body(i, j); }); });
}

// A row-major matrix in global memory that reads as zero beyond its edges. Offsets within a tile have 32 bits, which
// halves the registers that addresses take.
template <class T>
struct Bounded {
  T* data;
  int stride, rows, columns;

  [[nodiscard]] __device__ Bounded from(int row, int column = 0) const {
    return {data + std::int64_t{row} * stride + column, stride, rows - row, columns - column};
  }
  [[nodiscard]] __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  [[nodiscard]] __device__ auto at(int row, int column) const {
    using W = Wide<std::remove_const_t<T>>;
    return has(row, column) ? static_cast<W>(data[row * stride + column]) : W(0);
  }

  __device__ __forceinline__ void store(const Patch<Wide<T>>& patch) const {
    for_each_in_patch([&](int i, int j) {
      if (has(patch_row() + i, patch_column() + j))
        data[(patch_row() + i) * stride + patch_column() + j] = T(patch[i][j]);
    });
  }
};

template <class T>
class TileProducts {
  using W = Wide<T>;
  using Factor = Bounded<const T>;
  static constexpr int kStep = 8;
  static constexpr int kSlab = sizeof(W) == sizeof(double) ? kStep : 4 * kStep;  // as deep as 48 KiB allow
  static constexpr int kStride = kTile + kPatch;  // spreads a column over the banks, and keeps patches aligned

 public:
  static constexpr std::size_t kSharedBytes = sizeof(W) * (2 * kSlab + kTile) * kStride;

  // a times the transpose of b.
  static __device__ __forceinline__ Patch<W> pair_up(Factor a, Factor b) {
    Patch<W> sums{};
    for (; a.columns > 0; a = a.from(0, kSlab), b = b.from(0, kSlab)) {
      __syncthreads();
      stage_across(a, slab(0));
      stage_across(b, slab(1));
      __syncthreads();
      for (int first = 0; first < kSlab && first < a.columns; first += kStep) {
        unrolled<kStep>([&](int k) {
          const auto left = load<kPatch>(slab(0) + (first + k) * kStride + patch_row());
          const auto right = load<kPatch>(slab(1) + (first + k) * kStride + patch_column());
          for_each_in_patch([&](int i, int j) { sums[i][j] += left[i] * right[j]; });
        });
      }
    }
    return sums;
  }

  // sums += the tile of `weights` times b.
  static __device__ __forceinline__ void add_weighted(Patch<W>& sums, const Patch<W>& weights, Factor b) {
    W* own_rows = slab(2) + patch_row() * kStride;
    __syncthreads();
    unrolled<kPatch>([&](int i) {
      *reinterpret_cast<StoredPack<W, kPatch>*>(own_rows + i * kStride + patch_column()) = {weights[i]};
    });
    // Both slabs serve as one.
    for (int first = 0; first < kTile && first < b.rows; first += 2 * kSlab) {
      if (first > 0) __syncthreads();
      unrolled<2 * kSlab * kTile / kBlockSize>([&](int turn) {
        const int index = turn * kBlockSize + static_cast<int>(threadIdx.x);
        slab(0)[index / kTile * kStride + index % kTile] = b.at(first + index / kTile, index % kTile);
      });
      __syncthreads();
      for (int k = 0; k < 2 * kSlab && first + k < b.rows; k += kPatch) {
        Patch<W> left;
        unrolled<kPatch>([&](int i) { left[i] = load<kPatch>(own_rows + i * kStride + first + k); });
        unrolled<kPatch>([&](int step) {
          const auto right = load<kPatch>(slab(0) + (k + step) * kStride + patch_column());
          for_each_in_patch([&](int i, int j) { sums[i][j] += left[i][step] * right[j]; });
        });
      }
    }
  }

 private:
  static __device__ W* slab(int index) { return shared_memory<W>() + index * kSlab * kStride; }

  // A warp takes 4 rows of 8 values at a time, which land in different banks.
  static __device__ __forceinline__ void stage_across(const Factor& from, W* to) {
    constexpr int kRows = kBlockSize / kStep;
    unrolled<kTile / kRows>([&](int down) {
      unrolled<kSlab / kStep>([&](int along) {
        const int row = down * kRows + static_cast<int>(threadIdx.x) / kStep;
        const int column = along * kStep + static_cast<int>(threadIdx.x) % kStep;
        to[column * kStride + row] = from.at(row, column);
      });
    });
  }
};

}  // namespace tutti::cuda
