#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "runtime/comm/watch.h"

namespace tutti {

struct RankAddress {
  std::array<char, 72> host{};
  int pid = 0;
};

// What a rank says of itself.
struct RankStatus {
  int rank = 0;
  std::int64_t serial = 0;  // higher in a newer one, and 0 if the rank has not been heard yet
  RankActivity activity;
  double waited = 0;  // seconds in its current wait for others, or 0
  double idle = 0;    // seconds since its last progress
};

// What the caller of the roll knows of one rank.
struct Attendance {
  RankAddress address;
  RankStatus status;
  bool answered = false;
};

// Why the job must end, naming the ranks at fault. Empty if those that keep it waiting are still making progress.
std::optional<std::string> judge_attendance(std::span<const Attendance> ranks, double timeout);

}  // namespace tutti
