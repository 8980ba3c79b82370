#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/base/range.h"
#include "runtime/cuda/kernel_table.h"

namespace tutti::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr int kBlockSize = 256;  // of every launch
inline constexpr int kWarpsPerBlock = kBlockSize / kWarpSize;

// Kernels loop over their work, so a grid need only fill the GPU. Several waves of blocks even out the last one; a
// reduction takes fewer, since each block leaves a partial result.
inline constexpr int kMapBlocksPerMultiprocessor = 32;
inline constexpr int kReductionBlocksPerMultiprocessor = 4;

inline void check_launch(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("cannot launch a CUDA kernel: ") + cudaGetErrorString(status));
  }
}

// A kernel's grid and stream, fixed when it is prepared.
struct Launch {
  cudaStream_t stream;
  dim3 grid;
  std::size_t shared_bytes = 0;

  template <class... Parameters, class... Arguments>
  void operator()(void (*kernel)(Parameters...), const Arguments&... arguments) const {
    cudaLaunchConfig_t config{};
    config.gridDim = grid;
    config.blockDim = dim3(kBlockSize);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    check_launch(cudaLaunchKernelEx(&config, kernel, arguments...));
  }
};

// For work that could keep this many threads busy. There is always a block.
inline Launch launch_for(const KernelRequest& request, std::int64_t threads,
                         int blocks_per_multiprocessor = kMapBlocksPerMultiprocessor) {
  const std::int64_t most = std::int64_t{request.multiprocessors} * blocks_per_multiprocessor;
  const std::int64_t blocks = std::clamp<std::int64_t>(ceil_div<std::int64_t>(threads, kBlockSize), 1, most);
  return {request.stream, dim3(static_cast<unsigned>(blocks))};
}

// A table in device memory, for a kernel to keep.
template <class T>
class Constants {
 public:
  Constants(Device& device, const std::vector<T>& values) : memory_(device.allocate(values.size() * sizeof(T))) {
    if (!values.empty()) device.upload(memory_.get(), values.data(), values.size() * sizeof(T));
  }

  [[nodiscard]] const T* get() const { return reinterpret_cast<const T*>(memory_.get()); }

 private:
  DeviceMemory memory_;
};

__device__ inline std::int64_t thread_in_grid() { return std::int64_t{blockIdx.x} * kBlockSize + threadIdx.x; }
__device__ inline std::int64_t threads_in_grid() { return std::int64_t{gridDim.x} * kBlockSize; }

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the only way to declare it
extern __shared__ __align__(16) unsigned char block_memory[];

// The launch's shared_bytes.
template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(block_memory);
}

}  // namespace tutti::cuda
