#pragma once

#include "runtime/cuda/queues.h"
#include "runtime/exec/gpu_module.h"

namespace tutti::cuda {

// This rank's share of the current GPU's memory.
class Memory {
 public:
  explicit Memory(Queues& queues) : queues_(queues) {}

  // Call it once all ranks on the GPU have started their libraries, and before any of them allocates.
  void measure(int ranks_on_gpu, std::optional<std::size_t> limit);

  [[nodiscard]] std::size_t free_at_start() const { return free_at_start_; }
  [[nodiscard]] std::size_t workspace_allowance() const { return workspace_allowance_; }

  // What is left for tensors.
  [[nodiscard]] std::size_t budget() const;

  DeviceMemory allocate(std::size_t bytes);
  DeviceMemory allocate_pinned(std::size_t bytes);

  // For trying algorithms out. Null if the share has no room.
  DeviceMemory borrow(std::size_t bytes);

 private:
  DeviceMemory try_to_allocate(std::size_t bytes);

  Queues& queues_;
  std::size_t free_at_start_ = 0;
  std::size_t share_ = 0;  // for tensors and workspace
  std::size_t workspace_allowance_ = 0;
  std::size_t allocated_ = 0;
};

}  // namespace tutti::cuda
