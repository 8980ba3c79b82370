#pragma once

#include <limits>
#include <optional>

#include "runtime/comm/communicator.h"
#include "runtime/cpu/peak.h"
#include "runtime/device/device.h"
#include "trainer/diagnostics/profile/profile.h"

namespace tutti {

// A row's figures as users see them. Each is absent where it has no meaning.
struct Rates {
  std::optional<double> share;  // of compute time
  std::optional<double> gflops;
  std::optional<double> gb_per_s;
  std::optional<double> of_peak;  // the larger of the two ratios
  // With profile.threads: the busiest thread's part of the row's work, and the part of the whole step that the team
  // loses in this row, to uneven parts and serial work.
  std::optional<double> largest_part;
  std::optional<double> imbalance;
};

// The mean of a job's ranks.
struct ProfileSummary {
  int ranks = 1;
  Profile profile;
  Peak peak;
  double slow_op_ms = 0;

  [[nodiscard]] double coverage() const { return profile.total().seconds / profile.compute_seconds; }
  [[nodiscard]] Rates rates(const OpProfile& row) const;

  // For a terminal.
  [[nodiscard]] std::vector<std::string> table() const;
  [[nodiscard]] std::vector<std::string> warnings() const;

  // The content of ops.json.
  [[nodiscard]] std::string json() const;
};

// Collective. Only rank 0 gets the profile.
ProfileSummary summarize(Communicator& communicator, const Profile& own, Peak own_peak, double slow_op_ms);

}  // namespace tutti
