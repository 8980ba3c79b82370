#pragma once

// As much of CUDA as lets a host compiler build and run Tutti's kernels.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the toolkit's names

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/cuda/host_stream.h"
#include "tests/cuda/shim/grid.h"

#define __global__
#define __device__
#define __host__
#define __shared__  // only for `extern`: see block_memory in grid.cpp
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// The namespace keeps these apart from the toolkit's own, which the same program may hold.
inline namespace cuda_on_host {

using dim3 = tutti::shim::Extent;
using tutti::shim::blockDim;
using tutti::shim::blockIdx;
using tutti::shim::gridDim;
using tutti::shim::threadIdx;

using cudaStream_t = CUstream_st*;
enum cudaError_t : std::uint8_t { cudaSuccess, cudaErrorInvalidConfiguration };

inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaSuccess ? "no error" : "invalid configuration argument";
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a GPU gets only the bytes of an argument");
  static_assert((sizeof(Parameters) + ... + 0) <= 4096);
  const tutti::shim::Grid grid{config->gridDim, config->blockDim, config->dynamicSmemBytes};
  if (!grid.is_valid()) return cudaErrorInvalidConfiguration;
  const auto thread = [kernel](Parameters... copies) { return std::function<void()>([=] { kernel(copies...); }); };
  tutti::shim::enqueue(*config->stream, grid, thread(std::forward<Arguments>(arguments)...));
  return cudaSuccess;
}

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  tutti::shim::wait_at_barrier({file, line});
}

inline int __syncthreads_or(int predicate, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  static int any = 0;  // one block runs at a time
  __syncthreads(file, line);
  any = 0;
  __syncthreads(file, line);
  any |= predicate;
  __syncthreads(file, line);
  return any;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = tutti::shim::shuffle(mask, bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, tutti::shim::own_lane() ^ distance);
}

struct alignas(16) [[gnu::may_alias]] uint4 {
  unsigned x, y, z, w;
};

inline void __stwb(uint4* address, uint4 value) { *address = value; }

// Threads take turns, and only at barriers and shuffles.
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

}  // namespace cuda_on_host

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
