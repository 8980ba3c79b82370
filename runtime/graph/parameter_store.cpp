#include "runtime/graph/parameter_store.h"

#include "runtime/base/range.h"

namespace tutti {

std::size_t& ParameterStore::bytes_of(Region region) {
  if (region == Region::parameters) return parameter_bytes_;
  if (region == Region::tables) return table_bytes_;
  return region == Region::frozen ? frozen_bytes_ : statistic_bytes_;
}

const StateTensor& ParameterStore::declare(StateTensor tensor) {
  if (const auto known = index_.find(tensor.name); known != index_.end()) return tensors_[known->second];
  std::size_t& region_bytes = bytes_of(tensor.place.region);
  tensor.place.offset = region_bytes;
  region_bytes += round_up(tensor.type.bytes(), kAlignment);
  index_[tensor.name] = tensors_.size();
  return tensors_.emplace_back(std::move(tensor));
}

std::int64_t ParameterStore::parameter_count() const {
  std::int64_t count = 0;
  for (const StateTensor& tensor : tensors_) {
    if (!tensor.role.is_statistic) count += tensor.type.count();
  }
  return count;
}

std::int64_t ParameterStore::frozen_count() const {
  std::int64_t count = 0;
  for (const StateTensor& tensor : tensors_) {
    if (!tensor.role.is_statistic && tensor.place.region == Region::frozen) count += tensor.type.count();
  }
  return count;
}

}  // namespace tutti
