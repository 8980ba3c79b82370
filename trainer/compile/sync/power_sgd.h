#pragma once

#include <vector>

#include "runtime/graph/parameter_store.h"
#include "runtime/ops/low_rank.h"

namespace tutti {

// PowerSGD (Vogels et al., 2019): sums the flat gradients over the ranks by way of two thin factors for each matrix.
// What a step leaves out stays in a residual, and joins the next. Tensors too small to gain are summed whole.
class PowerSgd {
 public:
  // Its state starts at `start`. The rank is at most ops::kHighestRank.
  PowerSgd(const ParameterStore& state, std::int64_t rank, Place start);

  // Named after their parameters, and with their initial values. A residual has its parameter's type and is this
  // rank's own; only the sum over the ranks matters. A factor is the same on all ranks.
  [[nodiscard]] const std::vector<StateTensor>& residuals() const { return residuals_; }
  [[nodiscard]] const std::vector<StateTensor>& factors() const { return factors_; }
  [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }

  // Replaces Region::gradients by the estimate of its sum, with two AllReduce nodes unless `ranks` is 1, or with one
  // if no tensor gains.
  void add_to(Graph& graph, int ranks) const;

 private:
  std::vector<StateTensor> residuals_, factors_;
  std::size_t state_bytes_ = 0;
  ops::LowRankLayout layout_;
  Tensor all_gradients_, all_residuals_, all_factors_;
};

}  // namespace tutti
