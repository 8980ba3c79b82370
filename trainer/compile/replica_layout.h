#pragma once

#include <optional>

#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "trainer/compile/power_sgd.h"
#include "trainer/run/run_data.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// The tensors that pass between the host and the programs, or from one program to the next.
struct Exchange {
  Tensor control, input, target;
  Tensor step_totals;
  Tensor window_totals;  // this rank's; after the window's end, all ranks'
  Tensor norms;          // what ops::Update measures
  Tensor drift;          // what ops::AdoptChange measures, over all ranks
  Tensor loss_scale;     // a copy, as the step left it
  Tensor squared_norm;
  Tensor own_norms;           // of the values that this rank updates, where that is only some
  Tensor earlier_statistics;  // to go back to when a step is skipped
  Tensor class_counts;        // of a validation, if there is a class for each pixel; else it has no values
  std::size_t bytes = 0;

  Exchange() = default;
  Exchange(const TensorType& input_type, const TensorType& target_type, std::int64_t counted_classes,
           const TensorType& statistics_type);

  // The control and the batch lie at the region's start, and what the host reads follows.
  [[nodiscard]] std::size_t inbound_bytes() const { return step_totals.place.offset; }
  [[nodiscard]] std::size_t outbound_bytes() const { return squared_norm.place.offset - inbound_bytes(); }
};

// Where a replica runs.
struct RankSetting {
  RankPlace place;
  DeviceTraits traits;

  // A node's ranks keep one copy of the sparse tables and of what is frozen.
  bool shared = false;
};

// What all of a replica's graphs agree on.
struct ReplicaLayout : RankSetting {
  DType dtype = DType::f32;  // of the parameters
  ModelInput input;
  ParameterStore state;
  Exchange exchange;
  std::int64_t longest_window = 1;

  // A node's ranks also keep one copy of the dense parameters, and the gradients' region holds those of each in a row.
  // They then act as one member of the collectives over gradients, and split its part of the update.
  bool shares_dense = false;

  // Each member updates an equal part of each bucket, and gathers the rest.
  bool is_sharded = false;

  // Ranges of the flat parameters. The buckets cover them and some padding, in the order that backward finishes them.
  std::vector<Range> buckets;
  std::vector<Range> updated;  // by this rank, whose moments are those of these ranges in a row

  // In Region::sync, as far as the way of averaging and the precision need them.
  std::optional<Place> anchor, velocity, loss_scale;
  std::optional<PowerSgd> low_rank;
  std::size_t sync_bytes = 0;

  // Sets all from shares_dense on, given the state.
  void divide(const SyncSpec& sync, DType precision);

  [[nodiscard]] bool shares(Region region) const {
    return (shared && (region == Region::tables || region == Region::table_moments || region == Region::frozen)) ||
           (shares_dense && (region == Region::parameters || region == Region::gradients));
  }

  [[nodiscard]] int members() const { return shares_dense ? place.nodes : place.ranks; }
  [[nodiscard]] int sharers() const { return shares_dense ? place.local_ranks : 1; }
  [[nodiscard]] bool splits_update() const { return shares_dense || is_sharded; }

  [[nodiscard]] std::int64_t values(std::size_t bytes) const {
    return static_cast<std::int64_t>(bytes / size_of(dtype));
  }
  [[nodiscard]] std::size_t bytes(std::int64_t values) const { return values * size_of(dtype); }

  // With the padding.
  [[nodiscard]] std::size_t flat_bytes() const { return buckets.empty() ? 0 : bytes(buckets.front().end); }
  [[nodiscard]] std::size_t own_gradient_offset() const { return shares_dense ? place.local_rank * flat_bytes() : 0; }
  [[nodiscard]] std::size_t moment_bytes() const;

  [[nodiscard]] double gradient_divisor() const { return static_cast<double>(exchange.target.type.count()); }
};

}  // namespace tutti
