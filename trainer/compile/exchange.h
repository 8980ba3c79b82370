#pragma once

#include "trainer/compile/resolved_run.h"

namespace tutti {

// The tensors that pass between the host and the programs, or from one program to the next.
struct Exchange {
  // A GPU is kept this many steps ahead of the host.
  static constexpr std::size_t kMostStepsInFlight = 3;

  // Each is an ops::LossTotals. A lone loss of weight 1 is its own sum.
  struct Totals {
    Tensor sum;
    std::vector<Tensor> losses;
    Tensor all;  // covers the others
  };

  // What a validation step leaves for the host's metrics, row-major and in the parameters' dtype.
  struct Compared {
    Tensor output, target;
    std::optional<Tensor> weights;
  };

  Tensor control;
  std::vector<Tensor> fields;
  Totals step;
  Totals period;      // this rank's; after the period's end, all ranks'
  Tensor norms;       // what ops::Update measures
  Tensor drift;       // what ops::AdoptChange measures, over all ranks
  Tensor loss_scale;  // a copy, as the step left it
  Tensor squared_norm;
  Tensor own_norms;                 // of the values that this rank updates, where that is only some
  Tensor earlier_statistics;        // to go back to when a step is skipped
  Tensor class_counts;              // of a validation, if there is a class for each pixel; else it has no values
  std::vector<Tensor> dice_sums;    // for each loss; without values unless it is dice, and validation takes tiles
  std::vector<Compared> compared;   // for each of the run's comparisons
  std::vector<Tensor> metric_sums;  // for each captured metric, a step's sum and count
  std::size_t bytes = 0;

  explicit Exchange(const ResolvedRun& run);

  [[nodiscard]] bool has_lone_loss() const { return step.all.type == step.sum.type; }
  // The control and the batch lie at the region's start, and what the host reads follows.
  [[nodiscard]] std::size_t inbound_bytes() const { return step.all.place.offset; }
  [[nodiscard]] std::size_t outbound_bytes() const { return squared_norm.place.offset - inbound_bytes(); }

 private:
  Tensor next(TensorType type);
  Totals next_totals(const RunSpec& spec);
};

}  // namespace tutti
