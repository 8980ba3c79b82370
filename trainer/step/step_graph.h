#pragma once

#include "runtime/device/communicator.h"
#include "runtime/device/device.h"
#include "trainer/config/run_config.h"
#include "trainer/model/model_state.h"
#include "trainer/step/run_data.h"

namespace tutti {

// The tensors that pass between the host and the programs, or from one program to the next.
struct Exchange {
  Tensor control, input, target;
  Tensor step_totals;
  Tensor window_totals;  // this rank's; after the window's end, all ranks'
  Tensor squared_norm;
  Tensor earlier_statistics;  // to go back to when a step is skipped
  Tensor class_counts;        // of a validation, if there is a class for each pixel; else it has no values
  std::size_t bytes = 0;

  Exchange() = default;
  Exchange(const TensorType& input_type, const TensorType& target_type, std::int64_t counted_classes,
           const TensorType& statistics_type);

  // The control and the batch lie at the region's start, and the two totals follow.
  [[nodiscard]] std::size_t inbound_bytes() const { return step_totals.place.offset; }
  [[nodiscard]] std::size_t outbound_bytes() const { return squared_norm.place.offset - inbound_bytes(); }
};

// Where a replica runs.
struct RankSetting {
  RankPlace place;
  DeviceTraits traits;

  // The ranks share one copy of the parameters, and the gradients' region holds those of every rank in a row. Each rank
  // then updates a part of the parameters, and keeps the optimizer's moments for that part alone.
  bool shared = false;

  [[nodiscard]] bool shares(Region region) const {
    return shared && (region == Region::parameters || region == Region::gradients || region == Region::tables ||
                      region == Region::table_moments || region == Region::frozen);
  }
};

// What all of a replica's graphs agree on.
struct ReplicaLayout : RankSetting {
  DType dtype = DType::f32;  // of the parameters
  ModelInput input;
  ModelState state;
  Exchange exchange;
  std::int64_t longest_window = 1;

  [[nodiscard]] std::int64_t values(std::size_t bytes) const {
    return static_cast<std::int64_t>(bytes / size_of(dtype));
  }
  [[nodiscard]] std::size_t gradient_offset(int rank) const {
    return shared ? static_cast<std::size_t>(rank) * state.parameter_bytes() : 0;
  }

  [[nodiscard]] double targets_per_share() const { return static_cast<double>(exchange.target.type.count()); }

  // Of the flat parameters.
  [[nodiscard]] Range updated_values(int rank) const;
  [[nodiscard]] std::size_t moment_bytes() const {
    return static_cast<std::size_t>(updated_values(place.rank).size()) * size_of(dtype);
  }
};

// A training step by its place in its window, or a validation step. A window's last step includes the averaging.
enum class Stage : std::uint8_t { only, first, middle, last, validation };

// The layer of the first node after the backward pass.
inline constexpr const char* kAfterModel = "(optimizer)";

Stage stage_of(std::int64_t iteration, Range window);

Graph stage_graph(const RunConfig& config, ReplicaLayout& layout, Stage stage);

}  // namespace tutti
