#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/cuda/stand_in/libraries/gpu.h"

namespace tutti::stand_in {
namespace {

constexpr std::size_t kLargeBytes = std::size_t{1} << 20U;

std::size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

class Blocks {
 public:
  cudaError_t allocate(void** start, std::size_t bytes) {
    if (posix_memalign(start, bytes >= kLargeBytes ? page_bytes() : 256, bytes) != 0) return cudaErrorMemoryAllocation;
    std::memset(*start, 0xff, std::min(bytes, page_bytes()));  // new memory is not zeroed
    const std::scoped_lock lock(mutex_);
    sizes_[reinterpret_cast<std::uintptr_t>(*start)] = bytes;
    return cudaSuccess;
  }

  cudaError_t release(void* start) {
    const std::scoped_lock lock(mutex_);
    require(sizes_.erase(reinterpret_cast<std::uintptr_t>(start)) == 1, "memory is freed once, and as its own kind");
    std::free(start);
    return cudaSuccess;
  }

  bool hold(const void* start, std::size_t bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    const std::scoped_lock lock(mutex_);
    const auto after = sizes_.upper_bound(address);
    return after != sizes_.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
  }

  std::size_t total() {
    const std::scoped_lock lock(mutex_);
    std::size_t bytes = 0;
    for (const auto& block : sizes_) bytes += block.second;
    return bytes;
  }

 private:
  std::mutex mutex_;
  std::map<std::uintptr_t, std::size_t> sizes_;
};

Blocks device_blocks;
Blocks pinned_blocks;

}  // namespace

bool is_device_memory(const void* start, std::size_t bytes) { return device_blocks.hold(start, bytes); }
bool is_pinned_memory(const void* start, std::size_t bytes) { return pinned_blocks.hold(start, bytes); }
std::size_t device_memory_in_use() { return device_blocks.total(); }

}  // namespace tutti::stand_in

using namespace tutti::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void** start, std::size_t bytes) {
  if (waits_for_gpu()) return cudaErrorStreamCaptureUnsupported;
  std::size_t free = 0;
  std::size_t total = 0;
  cudaMemGetInfo(&free, &total);
  return bytes <= free ? device_blocks.allocate(start, bytes) : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostAlloc(void** start, std::size_t bytes, unsigned /*flags*/) {
  return waits_for_gpu() ? cudaErrorStreamCaptureUnsupported : pinned_blocks.allocate(start, bytes);
}

cudaError_t cudaFree(void* start) {
  return waits_for_gpu() ? cudaErrorStreamCaptureUnsupported : device_blocks.release(start);
}

cudaError_t cudaFreeHost(void* start) {
  return waits_for_gpu() ? cudaErrorStreamCaptureUnsupported : pinned_blocks.release(start);
}

cudaError_t cudaMemsetAsync(void* start, int value, std::size_t bytes, cudaStream_t /*stream*/) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  if (!is_device_memory(start, bytes)) return cudaErrorInvalidValue;
  // Dropping whole pages zeroes a large workspace without touching it.
  std::size_t dropped = value == 0 && bytes >= kLargeBytes ? bytes - bytes % page_bytes() : 0;
  if (dropped > 0 && madvise(start, dropped, MADV_DONTNEED) != 0) dropped = 0;
  std::memset(static_cast<char*>(start) + dropped, value, bytes - dropped);
  return cudaSuccess;
}

// A copy that names its direction may take pageable memory, and so make the host wait.
cudaError_t cudaMemcpyAsync(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind direction,
                            cudaStream_t stream) {
  if (direction != cudaMemcpyDefault) {
    if (waits_for_gpu()) return cudaErrorStreamCaptureUnsupported;
    if (!is_device_memory(direction == cudaMemcpyHostToDevice ? destination : source, bytes))
      return cudaErrorInvalidValue;
    std::memcpy(destination, source, bytes);
    return cudaSuccess;
  }
  const auto is_reachable = [&](const void* end) {
    return is_device_memory(end, bytes) || is_pinned_memory(end, bytes);
  };
  if (!is_reachable(destination) || !is_reachable(source)) return cudaErrorInvalidValue;
  stream->enqueue([=] { std::memcpy(destination, source, bytes); });
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
