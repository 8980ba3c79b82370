#pragma once

#include <array>
#include <memory>

#include "runtime/cuda/handle.h"
#include "runtime/cuda/nccl_group.h"
#include "runtime/device/device.h"

namespace tutti::cuda {

// The current GPU's streams, and every way in which the host waits for them. Any stream may be held up by a collective,
// so with NCCL all waits have its deadline.
class Queues {
 public:
  Queues();
  Queues(const Queues&) = delete;
  Queues& operator=(const Queues&) = delete;
  ~Queues() { settle(); }

  [[nodiscard]] cudaStream_t stream(Queue queue) const { return streams_.at(static_cast<std::size_t>(queue)).get(); }

  void attach(std::unique_ptr<NcclGroup> nccl) { nccl_ = std::move(nccl); }
  [[nodiscard]] NcclGroup* nccl() const { return nccl_.get(); }

  std::unique_ptr<Event> make_event();
  void wait_for(cudaEvent_t event);

  // Waits for all streams. It must precede each CUDA call that does so without a deadline, such as an allocation.
  void drain();

  // For destructors: leaves no collective running, so that freeing memory cannot hang.
  void settle() noexcept;

  // These wait for all streams, before and after.
  void fill(std::byte* start, int byte, std::size_t bytes);
  void copy_and_wait(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind direction);

 private:
  std::array<Handle<cudaStream_t, cudaStreamDestroy>, kQueueCount> streams_;
  std::unique_ptr<NcclGroup> nccl_;
};

}  // namespace tutti::cuda
