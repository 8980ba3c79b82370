#include "io/data/split.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::io {

Split::Split(const std::string& path, const std::vector<FieldSpec>& specs, BatchOrder order) : order_(order) {
  for (const FieldSpec& spec : specs) fields_.emplace_back(path, spec);
  const Field& first = fields_.front();
  order_.samples = first.samples();
  for (const Field& field : fields_) {
    if (field.samples() != order_.samples) {
      reject("{} has {} rows, but {} has {}. Each sample needs one row in both", first.label(), first.samples(),
             field.label(), field.samples());
    }
  }
}

Batch Split::make_batch(Device& device) const {
  Batch batch;
  for (const Field& field : fields_) {
    batch.tensors.push_back(
        device.allocate_pinned(field.sample_bytes() * static_cast<std::size_t>(order_.largest_share())));
  }
  return batch;
}

void Split::fill(std::int64_t index, Batch& batch) {
  batch.positions = order_.share(index);
  const auto slot = [&](std::size_t field, std::int64_t sample) {
    return batch.tensors[field].get() + static_cast<std::size_t>(sample) * fields_[field].sample_bytes();
  };
  for (std::int64_t sample = 0; sample < batch.positions.size(); ++sample) {
    const std::int64_t row = order_.row_at(batch.positions.begin + sample);
    for (std::size_t field = 0; field < fields_.size(); ++field) fields_[field].load(row, slot(field, sample));
  }
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    std::fill(slot(field, batch.positions.size()), slot(field, order_.largest_share()), std::byte{});
  }
}

}  // namespace tutti::io
