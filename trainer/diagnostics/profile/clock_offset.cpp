#include "trainer/diagnostics/profile/clock_offset.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runtime/base/span_log.h"

namespace tutti {

ClockOffset offset_from(std::span<const BarrierVisit> own, std::span<const BarrierVisit> first_rank) {
  double most = std::numeric_limits<double>::infinity();
  double least = -most;
  for (std::size_t i = 0; i < own.size(); ++i) {
    least = std::max(least, first_rank[i].entered - own[i].left);
    most = std::min(most, first_rank[i].left - own[i].entered);
  }
  // Bounds this close to 0 mean one and the same clock, since each host's counts from its own start.
  if (least <= 0 && most >= 0) return {0, 0, own.back().left};
  return {(least + most) / 2, std::abs(most - least) / 2, own.back().left};
}

ClockOffset measure_clock_offset(Communicator& communicator) {
  std::array<BarrierVisit, 16> own{};
  for (BarrierVisit& visit : own) {
    visit.entered = steady_seconds();
    communicator.barrier();
    visit.left = steady_seconds();
  }
  std::array first_rank = own;
  char* const bytes = reinterpret_cast<char*>(first_rank.data());
  communicator.broadcast({bytes, sizeof first_rank}, 0).copy(bytes, sizeof first_rank);
  return offset_from(own, first_rank);
}

double aligned(double seconds, const ClockOffset& earlier, const ClockOffset& later) {
  const double drift = later.at > earlier.at ? (later.seconds - earlier.seconds) / (later.at - earlier.at) : 0;
  return seconds + earlier.seconds + drift * (seconds - earlier.at);
}

}  // namespace tutti
