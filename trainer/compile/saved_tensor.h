#pragma once

#include <optional>

#include <vector>

#include "io/checkpoint/checkpoint_file.h"
#include "runtime/graph/parameter_store.h"

namespace tutti {

// Named as in a checkpoint, and placed as on a rank that shares and splits nothing.
struct SavedTensor : StateTensor {
  // An earlier job may have had another precision or way of averaging, and so have had no such tensor.
  bool is_optional = false;

  // Set if each rank has its own. A checkpoint then holds them all, and for other rank counts their sum times this.
  std::optional<double> merge_scale = std::nullopt;

  [[nodiscard]] std::string name_for(int rank) const { return "ranks/" + std::to_string(rank) + "/" + name; }
};

// Where a checkpoint holds one of the model's tensors.
std::string weights_name(const std::string& tensor);
std::string ema_name(const std::string& tensor);
// Where it holds what validation has scored: the moving average, if the tensor has one.
std::string scored_name(const io::CheckpointReader& checkpoint, const std::string& tensor);

// What the optimizer or a sync strategy keeps for one of them.
SavedTensor optimizer_state(const StateTensor& tensor, const std::string& what, const Tensor& state);
SavedTensor sync_state(const StateTensor& tensor, const std::string& what, Place place);

}  // namespace tutti
