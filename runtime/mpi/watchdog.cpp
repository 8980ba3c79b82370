#include "runtime/mpi/watchdog.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "runtime/comm/watch.h"
#include "runtime/mpi/ticker.h"

namespace tutti {
namespace {

constexpr double kReassuredSeconds = 6;

// Long enough for the launcher to end the others after rank 0 has spoken.
constexpr double kFirstRankLead = 4;

}  // namespace

double WaitTimer::waited(double now) {
  const std::uint64_t marks = waits_.marks();
  if (marks != marks_ || marks % 2 == 0) began_ = now;
  marks_ = marks;
  return now - began_;
}

Watchdog::Watchdog(int rank)
    : rank_(rank), thread_(start_ticker([this] {
        tick();
        return kTick;
      })) {}

void Watchdog::tick() {
  const double now = clock_.seconds();
  const double waited = timer_.waited(now);
  if (reassured_.exchange(false, std::memory_order_relaxed)) held_until_ = now + kReassuredSeconds;
  if (now < held_until_ || waited <= collective_timeout() + (rank_ == 0 ? 0 : kFirstRankLead)) return;
  const std::string message = fmt::format(
      "tutti: error: a collective did not end within {} s, and rank {} ({}) cannot ask who is missing. If such a wait "
      "is expected, raise sync.timeout\n",
      collective_timeout(), rank_, describe(last_reported_activity()));
  std::fputs(message.c_str(), stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace tutti
