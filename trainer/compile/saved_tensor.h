#pragma once

#include <vector>

#include "runtime/graph/parameter_store.h"

namespace tutti {

struct TrainingPlan;

// Named as in a checkpoint, and placed as on a rank that shares and splits nothing.
struct SavedTensor : StateTensor {
  // An earlier job may have had another precision or way of averaging, and so have had no such tensor.
  bool is_optional = false;

  // Set if each rank has its own. The file then holds them all, and for other rank counts their sum times this.
  std::optional<double> merge_scale = std::nullopt;

  [[nodiscard]] std::string name_for(int rank) const { return "ranks/" + std::to_string(rank) + "/" + name; }
};

// In a checkpoint.
std::string weights_name(const std::string& tensor);

// What a sync strategy keeps at `place` for one of the model's tensors.
SavedTensor sync_state(const StateTensor& tensor, const std::string& what, Place place);

std::vector<SavedTensor> saved_tensors(const TrainingPlan& plan);

}  // namespace tutti
