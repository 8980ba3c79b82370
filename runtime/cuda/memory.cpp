#include "runtime/cuda/memory.h"

#include <algorithm>
#include <cstring>

#include "runtime/base/text.h"

namespace tutti::cuda {
namespace {

constexpr std::size_t kLargestWorkspace = std::size_t{1} << 30U;

// For what the driver and the libraries take later: code that is loaded on first use, graphs, and NCCL's
// connections for sums in bf16.
constexpr std::size_t kLargestSlack = std::size_t{512} << 20U;

std::size_t left_of(std::size_t bytes, std::size_t taken) { return bytes - std::min(bytes, taken); }

}  // namespace

void Memory::measure(int ranks_on_gpu, std::optional<std::size_t> limit) {
  std::size_t total = 0;
  check(cudaMemGetInfo(&free_at_start_, &total), "read the free memory");
  const std::size_t cap = limit.value_or(total);
  const std::size_t slack = std::min(total / ranks_on_gpu / 8, kLargestSlack);
  share_ = std::min(left_of(free_at_start_ / ranks_on_gpu, slack), cap);
  // Not from the free memory: the allowance decides among algorithms, which must not vary from run to run.
  workspace_allowance_ = std::min(std::min(total / ranks_on_gpu, cap) / 8, kLargestWorkspace);
}

std::size_t Memory::budget() const { return left_of(share_, workspace_allowance_ + allocated_); }

DeviceMemory Memory::try_to_allocate(std::size_t bytes) {
  bytes = std::max(bytes, kAlignment);
  queues_.drain();
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    forget_last_error();
    return nullptr;
  }
  check(status, "allocate memory");
  allocated_ += bytes;
  DeviceMemory memory(static_cast<std::byte*>(address), [this, bytes](std::byte* start) {
    queues_.settle();
    cudaFree(start);
    allocated_ -= bytes;
  });
  queues_.fill(memory.get(), 0, bytes);
  return memory;
}

DeviceMemory Memory::allocate(std::size_t bytes) {
  DeviceMemory memory = try_to_allocate(bytes);
  if (!memory) {
    reject("cannot allocate {} on the GPU; use a smaller batch or model, or a GPU that no other job uses",
           format_bytes(bytes));
  }
  return memory;
}

DeviceMemory Memory::borrow(std::size_t bytes) {
  return bytes <= left_of(share_, allocated_) ? try_to_allocate(bytes) : nullptr;
}

DeviceMemory Memory::allocate_pinned(std::size_t bytes) {
  bytes = std::max(bytes, kAlignment);
  queues_.drain();
  void* address = nullptr;
  const cudaError_t status = cudaHostAlloc(&address, bytes, cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    reject("cannot pin {} of host memory; use a smaller batch, or more memory", format_bytes(bytes));
  }
  check(status, "pin host memory");
  std::memset(address, 0, bytes);
  return {static_cast<std::byte*>(address), [this](std::byte* start) {
            queues_.settle();
            cudaFreeHost(start);
          }};
}

}  // namespace tutti::cuda
