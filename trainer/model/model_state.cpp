#include "trainer/model/model_state.h"

#include "runtime/base/range.h"

namespace tutti {

const StateTensor& ModelState::declare(StateTensor tensor) {
  if (const auto known = index_.find(tensor.name); known != index_.end()) return tensors_[known->second];
  const Region region = tensor.place.region;
  std::size_t& region_bytes =
      region == Region::parameters ? parameter_bytes_ : (region == Region::tables ? table_bytes_ : statistic_bytes_);
  tensor.place.offset = region_bytes;
  region_bytes += round_up(tensor.type.bytes(), kAlignment);
  index_[tensor.name] = tensors_.size();
  return tensors_.emplace_back(std::move(tensor));
}

std::int64_t ModelState::parameter_count() const {
  std::int64_t count = 0;
  for (const StateTensor& tensor : tensors_) {
    if (tensor.place.region != Region::statistics) count += tensor.type.count();
  }
  return count;
}

}  // namespace tutti
