#include "runtime/comm/attendance.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace tutti {
namespace {

constexpr std::size_t kMostNamed = 32;

bool is_missing(const Attendance& rank) { return !rank.answered || rank.status.waited == 0; }

std::string describe_missing(const Attendance& rank) {
  const RankStatus& status = rank.status;
  return fmt::format("\n  rank {} on {} (pid {}) {}; last phase: {}", status.rank, rank.address.host.data(),
                     rank.address.pid, rank.answered ? "is alive but has not arrived" : "does not answer",
                     status.serial == 0 ? "unknown" : describe(status.activity));
}

}  // namespace

std::optional<std::string> judge_attendance(std::span<const Attendance> ranks, double timeout) {
  const std::string overdue = fmt::format("a collective did not end within {} s", timeout);
  if (std::ranges::none_of(ranks, is_missing)) {
    // The clock starts again with a rank that came late for a good reason.
    const RankStatus& last =
        std::ranges::min_element(ranks, {}, [](const Attendance& rank) { return rank.status.waited; })->status;
    if (last.waited < timeout) return std::nullopt;
    return fmt::format(
        "{}, though all {} ranks are waiting in one ({}). The network or a GPU has stalled, or else raise sync.timeout",
        overdue, ranks.size(), describe(last.activity));
  }

  const auto is_silent = [](const Attendance& rank) { return !rank.answered; };
  const auto is_stuck = [&](const Attendance& rank) { return is_missing(rank) && rank.status.idle >= timeout; };
  const bool any_silent = std::ranges::any_of(ranks, is_silent);
  if (!any_silent && std::ranges::none_of(ranks, is_stuck)) return std::nullopt;

  std::string message = fmt::format("{}. Missing, of {} ranks:", overdue, ranks.size());
  std::vector<Attendance> missing;
  std::ranges::copy_if(ranks, std::back_inserter(missing), is_missing);
  // Those at fault come before those that are only slow.
  std::ranges::stable_partition(missing, [&](const Attendance& rank) { return is_silent(rank) || is_stuck(rank); });
  const std::size_t named = std::min(missing.size(), kMostNamed);
  for (const Attendance& rank : std::span(missing).first(named)) message += describe_missing(rank);
  if (named < missing.size()) message += fmt::format("\n  and {} more", missing.size() - named);
  return message + (any_silent ? "\nA rank that does not answer is stopped, dead or cut off. Check its host, or else "
                                 "raise sync.timeout"
                               : "\nIf such a wait is expected, raise sync.timeout");
}

}  // namespace tutti
