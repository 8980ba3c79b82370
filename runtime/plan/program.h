#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/plan/arena.h"

namespace tutti {

template <class T>
struct PerRegion {
  std::array<T, kRegionCount> values{};

  T& operator[](Region region) { return values[static_cast<std::size_t>(region)]; }
  const T& operator[](Region region) const { return values[static_cast<std::size_t>(region)]; }
};

using RegionBases = PerRegion<std::byte*>;

struct PhaseSeconds {
  double compute = 0;
  double sync = 0;
};

// A graph as a flat list of kernels over planned memory. A step replays the list and does nothing else.
class Program {
 public:
  Program(const Graph& graph, const ArenaPlan& plan, Device& device);

  [[nodiscard]] std::size_t workspace_bytes() const;

  // Fixes all addresses. Programs that never run at the same time can share the arena and the workspace.
  void bind(const RegionBases& bases);

  // Adds the time that it takes to `seconds`.
  void run(PhaseSeconds& seconds);

 private:
  struct Launch {
    Node node;
    std::unique_ptr<Kernel> kernel;
    Operands operands;
    bool communicates;
  };

  Device* device_;
  std::vector<Place> places_;
  std::vector<Launch> launches_;
};

}  // namespace tutti
