#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

// The part of a step that an op belongs to. Collectives are sync, which is no part of compute time.
enum class Pass : std::uint8_t { forward, backward, update, sync };

std::string_view to_string(Pass pass);

// All nodes of one op, layer and pass. The figures are totals over the profiled iterations.
struct OpProfile {
  struct Longest {
    double seconds = 0;
    std::int64_t iteration = 0;
    int rank = 0;
  };

  std::string op;
  std::string layer;
  std::string kind;  // empty if the layer is not one of the model's
  Pass pass = Pass::forward;
  std::string slow_path;
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  Longest longest;
  // With profile.threads: the CPU seconds of all threads' parts, and of those that could not overlap.
  double team_seconds = 0;
  double critical_seconds = 0;

  // Of the figures alone.
  void add(const OpProfile& other, double weight = 1);
};

// Of one rank, or the mean of all.
struct Profile {
  std::int64_t first_iteration = 0;
  std::int64_t iterations = 0;
  double compute_seconds = 0;
  double iteration_seconds = 0;
  std::vector<OpProfile> ops;  // in the program's order
  int threads = 0;             // of a rehearsed team

  // Without the collectives.
  [[nodiscard]] OpProfile total() const;

  // Adds `weight` times the figures of a rank's ops.
  void add(const std::vector<OpProfile>& rows, double weight);
};

// These leave out what was never called, and put the longest first. The sums also leave out the collectives.
std::vector<OpProfile> longest_first(std::vector<OpProfile> rows);
std::vector<OpProfile> by_layer(const Profile& profile);
std::vector<OpProfile> by_op(const Profile& profile);

}  // namespace tutti
