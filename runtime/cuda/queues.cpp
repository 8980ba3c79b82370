#include "runtime/cuda/queues.h"

namespace tutti::cuda {
namespace {

// A kernel's fault shows only when the host next looks.
constexpr const char* kFinishWork = "finish the GPU's work";

bool is_reached(cudaError_t status) {
  if (status == cudaErrorNotReady) return false;
  check(status, kFinishWork);
  return true;
}

class StreamEvent : public Event {
 public:
  explicit StreamEvent(Queues& queues) : queues_(queues) {}

  void record(Queue queue) override { check(cudaEventRecord(event_.get(), queues_.stream(queue)), "record an event"); }

  void hold_back(Queue queue) override {
    check(cudaStreamWaitEvent(queues_.stream(queue), event_.get(), cudaEventWaitDefault), "order two streams");
  }

  void wait() override { queues_.wait_for(event_.get()); }

  [[nodiscard]] double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<const StreamEvent&>(earlier).event_.get(), event_.get()),
          "time two events");
    return milliseconds / 1000.0;
  }

 private:
  using Owner = Handle<cudaEvent_t, cudaEventDestroy>;

  Queues& queues_;
  Owner event_ = create_handle<Owner>("create an event", cudaEventCreateWithFlags, cudaEventDefault);
};

}  // namespace

Queues::Queues() {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read the stream priorities");
  for (std::size_t queue = 0; queue < kQueueCount; ++queue) {
    // A collective that queues behind backward's blocks keeps all other ranks waiting. Side work takes what is left.
    int priority = (lowest + highest) / 2;
    if (static_cast<Queue>(queue) == Queue::collective) priority = highest;
    if (static_cast<Queue>(queue) == Queue::side) priority = lowest;
    streams_.at(queue) = create_handle<decltype(streams_)::value_type>("create a stream", cudaStreamCreateWithPriority,
                                                                       cudaStreamNonBlocking, priority);
  }
}

std::unique_ptr<Event> Queues::make_event() { return std::make_unique<StreamEvent>(*this); }

void Queues::wait_for(cudaEvent_t event) {
  if (nccl_) {
    nccl_->wait_until([event] { return is_reached(cudaEventQuery(event)); });
  } else {
    check(cudaEventSynchronize(event), kFinishWork);
  }
}

// Stream by stream: cudaDeviceSynchronize would spoil a capture on another thread.
void Queues::drain() {
  if (nccl_) nccl_->wait_until([this] { return is_reached(cudaStreamQuery(stream(Queue::collective))); });
  for (const auto& each : streams_) check(cudaStreamSynchronize(each.get()), kFinishWork);
}

void Queues::settle() noexcept {
  if (nccl_) nccl_->wait_or_abort([this] { return is_reached(cudaStreamQuery(stream(Queue::collective))); });
  for (const auto& each : streams_) cudaStreamSynchronize(each.get());
}

void Queues::fill(std::byte* start, int byte, std::size_t bytes) {
  if (bytes == 0) return;
  drain();
  check(cudaMemsetAsync(start, byte, bytes, stream(Queue::copy)), "fill memory");
  drain();
}

void Queues::copy_and_wait(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind direction) {
  drain();
  if (bytes == 0) return;
  check(cudaMemcpyAsync(destination, source, bytes, direction, stream(Queue::copy)), "copy memory");
  drain();
}

}  // namespace tutti::cuda
