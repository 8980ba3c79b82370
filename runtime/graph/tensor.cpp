#include "runtime/graph/tensor.h"

namespace tutti {

std::int64_t TensorType::memory_index(std::int64_t index) const {
  if (layout == Layout::row_major) return index;
  std::int64_t pixels = 1;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) pixels *= shape[axis];
  const std::int64_t within = index % (shape[1] * pixels);
  return index - within + within % pixels * shape[1] + within / pixels;
}

std::string to_string(const TensorType& type) {
  const bool is_reordered = type.layout == Layout::channels_last && type.shape.size() > 2;
  return to_string(type.dtype) + to_string(type.shape) + (is_reordered ? " channels_last" : "");
}

}  // namespace tutti
