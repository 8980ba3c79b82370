#pragma once

#include <vector>

#include "io/data/split.h"
#include "runtime/graph/tensor.h"
#include "trainer/config/run_config.h"

namespace tutti {

// A run's splits, whose fields are the input and the target.
class RunData {
 public:
  static constexpr std::size_t kInput = 0;
  static constexpr std::size_t kTarget = 1;

  // Reads shapes, but no values.
  RunData(const RunConfig& config, RankPlace place);

  [[nodiscard]] const io::Split& train() const { return splits_[0]; }
  std::vector<io::Split>& splits() { return splits_; }
  [[nodiscard]] const std::vector<io::Split>& splits() const { return splits_; }

  // Of the largest share.
  [[nodiscard]] TensorType input_type() const;

  // Rejects targets that do not suit the model's output under the loss, and has them read as the loss needs.
  void fit_targets(const TensorType& output);

  // Collective. Caches what fits in `budget` bytes on each node.
  void prepare(Communicator& communicator, std::size_t budget);

 private:
  const RunConfig& config_;
  std::vector<io::Split> splits_;
};

}  // namespace tutti
