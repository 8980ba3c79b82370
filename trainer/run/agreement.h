#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/comm/communicator.h"

namespace tutti {

// What the ranks settle in one small collective.
struct Agreement {
  // The most urgent first, since the ranks take the least of theirs.
  enum class Request : std::uint8_t { fail, diverged, stop, save, go_on };

  Request request = Request::go_on;
  double busy_seconds = 0;  // the most of any rank that makes that request

  [[nodiscard]] Agreement among(Communicator& communicator) const {
    constexpr std::int64_t kRoom = std::int64_t{1} << 56;
    constexpr double kTick = 1e-9;
    const std::int64_t ticks = std::clamp<std::int64_t>(static_cast<std::int64_t>(busy_seconds / kTick), 0, kRoom - 1);
    const std::int64_t least = communicator.minimum(static_cast<std::int64_t>(request) * kRoom + kRoom - 1 - ticks);
    return {static_cast<Request>(least / kRoom), static_cast<double>(kRoom - 1 - least % kRoom) * kTick};
  }
};

}  // namespace tutti
