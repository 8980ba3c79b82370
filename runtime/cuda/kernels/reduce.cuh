#pragma once

#include "runtime/cuda/kernels/pack.cuh"

// Sums across threads, each in an order that depends only on the grid. All threads of a block must make these calls.
namespace tutti::cuda {

// The value of the lane whose index differs from this one's in the bits of `distance`.
template <class T>
__device__ T from_partner(T value, int distance) {
  return __shfl_xor_sync(0xffffffffU, value, distance);
}

// The sum over the lanes that lie a multiple of `step` apart within a run of `run`. Both are powers of two.
template <class T>
__device__ T sum_over_lanes(T value, int run = kWarpSize, int step = 1) {
  for (int distance = run / 2; distance >= step; distance /= 2) value += from_partner(value, distance);
  return value;
}

// The shared memory that K sums over a block need.
template <int K>
inline constexpr std::size_t kBlockSumBytes = sizeof(double) * K* kWarpsPerBlock;

// Leaves them in shared memory, as [warps, K].
template <int K>
__device__ const double* share_warp_sums(const Pack<double, K>& own) {
  auto* of_warps = shared_memory<double>();
  unrolled<K>([&](int k) {
    const double sum = sum_over_lanes(own[k]);
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize * K + k] = sum;
  });
  __syncthreads();
  return of_warps;
}

// Writes the block's K sums to sums[K * blockIdx.x] on.
template <int K>
__device__ void store_block_sums(const Pack<double, K>& own, double* sums) {
  const double* of_warps = share_warp_sums<K>(own);
  if (threadIdx.x >= K) return;
  double sum = 0;
  for (int warp = 0; warp < kWarpsPerBlock; ++warp) sum += of_warps[warp * K + threadIdx.x];
  sums[K * blockIdx.x + threadIdx.x] = sum;
}

// Gives the block's K sums to each of its threads.
template <int K>
__device__ Pack<double, K> sum_over_block(const Pack<double, K>& own) {
  const double* of_warps = share_warp_sums<K>(own);
  Pack<double, K> sums{};
  for (int warp = 0; warp < kWarpsPerBlock; ++warp) unrolled<K>([&](int k) { sums[k] += of_warps[warp * K + k]; });
  __syncthreads();
  return sums;
}

template <int K>
static __global__ void add_block_sums(const double* of_blocks, unsigned blocks, double* sums) {
  Pack<double, K> own{};
  for (unsigned block = threadIdx.x; block < blocks; block += kBlockSize) {
    unrolled<K>([&](int k) { own[k] += of_blocks[K * block + k]; });
  }
  store_block_sums<K>(own, sums);
}

// Launches a kernel that ends in store_block_sums<K> on its first parameter, and adds up its blocks if it has several.
template <int K>
class GridSum {
 public:
  GridSum(const KernelRequest& request, std::int64_t threads,
          int blocks_per_multiprocessor = kReductionBlocksPerMultiprocessor)
      : launch_(launch_for(request, threads, blocks_per_multiprocessor)) {
    launch_.shared_bytes = kBlockSumBytes<K>;
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return sizeof(double) * K * launch_.grid.x; }

  template <class Function, class... Arguments>
  void operator()(std::byte* workspace, double* sums, Function kernel, const Arguments&... arguments) const {
    if (launch_.grid.x == 1) return launch_(kernel, sums, arguments...);
    auto* of_blocks = reinterpret_cast<double*>(workspace);
    launch_(kernel, of_blocks, arguments...);
    Launch{launch_.stream, dim3(1), launch_.shared_bytes}(add_block_sums<K>, of_blocks, launch_.grid.x, sums);
  }

 private:
  Launch launch_;
};

}  // namespace tutti::cuda
