#pragma once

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
};

// The seam between the device-blind passes and a back end. Copies and kernels take effect in the order of the calls,
// but need not have ended until wait() or download() returns.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual std::vector<DeviceFact> facts() const = 0;

  // Whether kernels can work on the host's memory, and so on memory that a node's ranks share.
  [[nodiscard]] virtual bool uses_host_memory() const = 0;

  // What this rank may allocate, given the ranks that it shares the memory with.
  [[nodiscard]] virtual std::size_t memory_budget() const = 0;

  // Zeroed, and aligned to kAlignment.
  virtual DeviceMemory allocate(std::size_t bytes) = 0;

  // `source` may be reused as soon as the call returns.
  virtual void upload(std::byte* destination, const void* source, std::size_t bytes) = 0;
  virtual void download(void* destination, const std::byte* source, std::size_t bytes) = 0;

  virtual std::unique_ptr<Kernel> prepare(const Graph& graph, const Node& node) = 0;

  virtual void wait() = 0;
};

}  // namespace tutti
