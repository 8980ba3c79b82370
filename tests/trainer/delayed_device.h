#pragma once

#include <array>
#include <deque>
#include <optional>
#include <utility>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"

namespace tutti::test {

// The CPU's kernels behind a GPU's queues, run in as awkward an order as the events allow. Nothing happens until the
// host waits; then the queues take turns strictly by `priority`, so the first runs as early as it may and the last as
// late.
class DelayedDevice : public Device {
 public:
  struct Options {
    std::array<Queue, kQueueCount> priority{Queue::compute, Queue::copy, Queue::collective, Queue::side};
    std::optional<std::uint64_t> shuffle_seed;  // queues take random turns instead, between the host's calls too
    std::size_t bucket_bytes = 256;
    bool staged_collective = false;
    std::optional<std::pair<Queue, Queue>>
        ignored_wait;  // a fault to plant: the first queue never waits for the second
  };

  DelayedDevice(Device& cpu, Communicator& communicator, Options options)
      : cpu_(cpu), communicator_(communicator), options_(std::move(options)) {}

  [[nodiscard]] std::size_t pending(Queue queue) const { return queues_[static_cast<std::size_t>(queue)].size(); }

  // The kernels that ran while a collective could have been running.
  [[nodiscard]] int overlapped_kernels() const { return overlapped_kernels_; }

  [[nodiscard]] std::vector<DeviceFact> facts() const override { return {}; }
  [[nodiscard]] DeviceTraits traits() const override { return {false, options_.bucket_bytes, true}; }
  [[nodiscard]] std::size_t memory_budget() const override { return cpu_.memory_budget(); }
  DeviceMemory allocate(std::size_t bytes) override { return cpu_.allocate(bytes); }
  DeviceMemory allocate_pinned(std::size_t bytes) override { return cpu_.allocate(bytes); }
  void copy(Queue queue, std::byte* destination, const std::byte* source, std::size_t bytes) override;
  void upload(std::byte* destination, const void* source, std::size_t bytes) override;
  void download(void* destination, const std::byte* source, std::size_t bytes) override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) override;

 private:
  class DelayedEvent;
  class DelayedKernel;

  struct Point {
    Queue queue;
    std::unique_ptr<Event> time;  // null until it is reached
  };

  struct Work {
    std::function<void()> run;
    std::shared_ptr<Point> after;
  };

  void enqueue(Queue queue, Work work);
  [[nodiscard]] bool can_run(Queue queue) const;
  bool run_one();
  std::uint64_t draw();

  Device& cpu_;
  Communicator& communicator_;
  Options options_;
  std::array<std::deque<Work>, kQueueCount> queues_;
  std::uint64_t draws_ = 0;
  int overlapped_kernels_ = 0;
};

}  // namespace tutti::test
