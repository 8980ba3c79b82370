#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/device/kernel.h"
#include "runtime/graph/graph.h"

namespace tutti {

using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// One entry of a rank's start-up line and of its `start` event.
struct DeviceFact {
  std::string key;    // in the metrics
  std::string label;  // on the screen
  std::string text;
  bool is_number = false;
  double amount = 0;  // that the text has rounded
};

struct DeviceTraits {
  // Kernels work on the host's memory, and have ended when their launch returns.
  bool is_host = true;

  // Gradients are reduced in buckets of about this size while backward goes on; all at once if it is 0.
  std::size_t bucket_bytes = 0;

  // Kernels on the side queue run at the same time as those on the compute queue.
  bool overlaps_kernels = false;
};

// Work on one queue runs in order, at some time after the call. Only events order the queues against each other and
// against the host.
enum class Queue : std::uint8_t { compute, copy, collective, side };
inline constexpr std::size_t kQueueCount = 4;

inline Queue queue_of(const Node& node) {
  if (node.op->effects().collective) return Queue::collective;
  return node.is_aside ? Queue::side : Queue::compute;
}

// A point in a queue. Each call refers to the latest record() before it.
class Event {
 public:
  virtual ~Event() = default;

  virtual void record(Queue queue) = 0;

  // Work that is put on `queue` from now on starts after this point.
  virtual void hold_back(Queue queue) = 0;

  // Blocks the host until the point is reached. Throws if the device has failed, or a collective is past its deadline.
  virtual void wait() = 0;

  // Both points must have been reached.
  [[nodiscard]] virtual double seconds_since(const Event& earlier) const = 0;
};

// The seam between the device-blind passes and a back end. A device outlives all that it hands out, and one thread
// makes all the calls.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual std::vector<DeviceFact> facts() const = 0;
  [[nodiscard]] virtual DeviceTraits traits() const = 0;

  // What this rank may allocate for tensors, given the ranks that it shares the memory with.
  [[nodiscard]] virtual std::size_t memory_budget() const = 0;

  // Zeroed by the time that the call returns, and aligned to kAlignment. Never null, even for 0 bytes.
  virtual DeviceMemory allocate(std::size_t bytes) = 0;

  // Host memory that copy() can reach without the host's help.
  virtual DeviceMemory allocate_pinned(std::size_t bytes) = 0;

  // Between any two of device memory and pinned memory.
  virtual void copy(Queue queue, std::byte* destination, const std::byte* source, std::size_t bytes) = 0;

  // For any host memory, outside the steady state: these wait for all queues first, and for the copy after.
  virtual void upload(std::byte* destination, const void* source, std::size_t bytes) = 0;
  virtual void download(void* destination, const std::byte* source, std::size_t bytes) = 0;

  virtual std::unique_ptr<Event> make_event() = 0;

  // Rejects, by name, an op that cannot run here. The kernel belongs to queue_of(node). A collective has no workspace.
  virtual std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) = 0;

  // `launches` does nothing but run kernels on fixed operands: on the compute queue, and on the side queue between
  // events that fork it from that queue and join it again. The result has the same effect each time that it is called,
  // and may be cheaper.
  virtual std::function<void()> capture(std::function<void()> launches) { return launches; }
};

}  // namespace tutti
