#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/exec/arena.h"
#include "runtime/exec/timeline.h"

namespace tutti {

class OpTimer;

template <class T>
struct PerRegion {
  std::array<T, kRegionCount> values{};

  T& operator[](Region region) { return values[static_cast<std::size_t>(region)]; }
  const T& operator[](Region region) const { return values[static_cast<std::size_t>(region)]; }
};

using RegionBases = PerRegion<std::byte*>;

// A graph as a flat list of kernels over planned memory. A step replays the list and does nothing else.
//
// A collective starts on its own queue once the kernels before it have ended, and the kernels after it go on meanwhile,
// up to the first that touches its memory. Each unbroken run of kernels is captured as one launch. Within it, a kernel
// waits for one on the other of the compute and side queues only if either writes memory that the other touches.
class Program {
 public:
  Program(const Graph& graph, const ArenaPlan& plan, Device& device);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() = default;

  [[nodiscard]] std::size_t workspace_bytes() const;

  // Fixes all addresses. Programs that never run at the same time can share the arena and the workspace.
  void bind(const RegionBases& bases);

  [[nodiscard]] bool communicates() const;

  // The most marks that run() makes, once bound.
  [[nodiscard]] std::size_t most_marks() const { return actions_.size(); }

  // Only queues the work. Later work on the compute queue comes after all of it.
  void run(Timeline* timeline = nullptr);

  // Once bound. From now on run() launches the ops one by one through `timer`, each under `first_label` plus its node's
  // index. The results stay the same.
  void start_timing(OpTimer& timer, std::size_t first_label);
  void stop_timing() noexcept;

  // Of the kernel of the node with this index; empty for a view.
  [[nodiscard]] std::string_view slow_path(std::size_t node) const;

  // For finding a fault: queues the kernels one at a time, without the collectives, until stop_after(node's index).
  void run_until(const std::function<bool(std::size_t)>& stop_after);

 private:
  struct Extent {
    Place place;
    std::size_t bytes;

    [[nodiscard]] bool overlaps(const Extent& other) const;
  };

  struct Launch {
    std::unique_ptr<Kernel> kernel;
    std::size_t node = 0;
    Queue queue = Queue::compute;
    std::vector<std::optional<Extent>> inputs, outputs;
    Operands operands;

    [[nodiscard]] bool communicates() const { return queue == Queue::collective; }
    [[nodiscard]] bool writes_memory_of(const Launch& other) const;
    [[nodiscard]] bool conflicts_with(const Launch& other) const {
      return writes_memory_of(other) || other.writes_memory_of(*this);
    }
  };

  struct Action {
    Phase phase;
    std::function<void()> run;
  };

  [[nodiscard]] std::size_t workspace_bytes(Queue queue) const;
  std::function<void()> in_order(std::span<Launch> kernels);
  std::vector<Action> schedule(OpTimer* timer, std::size_t first_label);

  Device& device_;
  std::vector<Launch> launches_;
  std::unique_ptr<Event> fork_;
  std::unique_ptr<Event> join_;
  std::vector<Action> actions_;
  std::vector<Action> timed_actions_;  // they run instead, unless there are none
};

}  // namespace tutti
