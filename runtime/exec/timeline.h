#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/device/device.h"

namespace tutti {

// What the compute queue spends a stretch of time on.
enum class Phase : std::uint8_t { idle, etl, compute, sync };

struct PhaseSeconds {
  std::array<double, 4> values{};

  double& operator[](Phase phase) { return values[static_cast<std::size_t>(phase)]; }
};

// Events along the compute queue, read only once they have passed, so that timing never stalls a device.
class Timeline {
 public:
  Timeline(Device& device, std::size_t most_marks);

  void clear() { count_ = 0; }

  // Says what the time since the previous mark went to.
  void mark(Phase phase);

  [[nodiscard]] Event& last() const { return *marks_.at(count_ - 1).event; }

  // Waits for the last mark. The first one counts from `start`.
  [[nodiscard]] PhaseSeconds read(const Event& start) const;

 private:
  struct Mark {
    std::unique_ptr<Event> event;
    Phase phase;
  };

  std::vector<Mark> marks_;
  std::size_t count_ = 0;
};

}  // namespace tutti
