#pragma once

#include "runtime/device/communicator.h"
#include "runtime/graph/graph.h"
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
  std::size_t bytes = 0;

  Exchange() = default;
  Exchange(const TensorType& input_type, const TensorType& target_type);
};

// What all of a replica's graphs agree on.
struct ReplicaLayout {
  RankPlace place;
  DType dtype = DType::f32;
  ModelInput input;
  ModelState state;
  Exchange exchange;

  // The ranks share one copy of the parameters, and the gradients' region holds those of every rank in a row. Each rank
  // then updates a part of the parameters, and keeps the optimizer's moments for that part alone.
  bool shared = false;

  [[nodiscard]] std::int64_t values(std::size_t bytes) const {
    return static_cast<std::int64_t>(bytes / size_of(dtype));
  }
  [[nodiscard]] std::size_t gradient_offset(int rank) const {
    return shared ? static_cast<std::size_t>(rank) * state.parameter_bytes() : 0;
  }

  // Of the flat parameters.
  [[nodiscard]] Range updated_values() const;
  [[nodiscard]] std::size_t moment_bytes() const {
    return static_cast<std::size_t>(updated_values().size()) * size_of(dtype);
  }
};

// Forward, backward, and under parameter averaging the replica's own optimizer step.
Graph step_graph(const RunConfig& config, ReplicaLayout& layout, bool starts_window);

// The averaging, and under gradient averaging the optimizer step.
Graph window_end_graph(const RunConfig& config, const ReplicaLayout& layout);

Graph validation_graph(const RunConfig& config, ReplicaLayout& layout);

}  // namespace tutti
