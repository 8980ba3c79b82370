#pragma once

#include <optional>

#include "trainer/compile/exchange.h"
#include "trainer/compile/parameter_groups.h"

namespace tutti {

// What all of a replica's graphs agree on.
struct ReplicaLayout : RankSetting {
  explicit ReplicaLayout(const ResolvedRun& run);

  DType dtype;  // of the parameters
  ParameterStore state;
  std::map<std::string, Treatment> treatments;
  Exchange exchange;
  std::int64_t longest_period;
  // Gradients are those of the summed loss over this, which keeps them near the mean's size until the update.
  double gradient_divisor;

  // A node's ranks also keep one copy of the dense parameters, and the gradients' region holds those of each in a row.
  // They then act as one member of the collectives over gradients, and split its part of the update.
  bool shares_dense = false;

  // Each member updates an equal part of each bucket, and gathers the rest.
  bool is_sharded = false;

  // Ranges of the flat parameters. The buckets cover them and some padding, in the order that backward finishes them.
  std::vector<Range> buckets;
  std::vector<Range> updated;  // by this rank, whose moments are those of these ranges in a row

  std::optional<Place> loss_scale;  // in fp16; it starts Region::sync, since it too lasts from step to step

  [[nodiscard]] bool shares(Region region) const {
    return (shared && (region == Region::tables || region == Region::table_moments || region == Region::frozen)) ||
           (shares_dense && (region == Region::parameters || region == Region::gradients));
  }

  [[nodiscard]] int members() const { return shares_dense ? place.nodes : place.ranks; }
  [[nodiscard]] int sharers() const { return shares_dense ? place.local_ranks : 1; }
  // How often a sum over the ranks counts each updated value.
  [[nodiscard]] int updates_of_each_value() const { return shares_dense && !is_sharded ? place.nodes : 1; }
  [[nodiscard]] bool splits_update() const { return shares_dense || is_sharded; }

  [[nodiscard]] std::int64_t values(std::size_t bytes) const {
    return static_cast<std::int64_t>(bytes / size_of(dtype));
  }
  [[nodiscard]] std::size_t bytes(std::int64_t values) const { return values * size_of(dtype); }

  // With the padding.
  [[nodiscard]] std::size_t flat_bytes() const { return buckets.empty() ? 0 : bytes(buckets.front().end); }
  // The moving average of the parameters follows them in their region, in the same order.
  [[nodiscard]] std::size_t ema_offset() const { return flat_bytes(); }
  [[nodiscard]] std::size_t own_gradient_offset() const { return shares_dense ? place.local_rank * flat_bytes() : 0; }
  [[nodiscard]] std::size_t moment_bytes() const;
};

}  // namespace tutti
