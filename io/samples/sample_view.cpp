#include "io/samples/sample_view.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace tutti::io {
namespace {

// From an axis of the sample to that of the dataset.
std::size_t dataset_axis(const Part& part, std::size_t axis) {
  return part.axis && axis >= *part.axis ? axis + 1 : axis;
}

}  // namespace

void Walk::nest(std::int64_t count, std::int64_t stride) {
  if (count == 1) return;
  std::size_t loop = loops - 1;
  if (counts[loop] > 1 && stride == counts[loop] * strides[loop]) {
    counts[loop] *= count;
    return;
  }
  if (counts[loop] > 1) loop = loops++;
  counts[loop] = count;
  strides[loop] = stride;
}

SampleView::SampleView(const Source& source, const FieldSpec& spec, const Shape& stored) {
  try {
    picks_ = apply_slices(spec.select, stored);
  } catch (const InputError& error) {
    reject("samples of {} have shape {}, and {}.select {}", source.label(), to_string(stored), spec.key, error.what());
  }
  for (std::size_t axis = 0; axis < picks_.size(); ++axis) {
    if (!picks_[axis].dropped) order_.push_back(axis);
  }
  if (!spec.transpose.empty()) {
    const std::vector<std::size_t> kept = std::exchange(order_, {});
    const std::int64_t axes = std::ssize(kept);
    for (const std::int64_t axis : spec.transpose) {
      if (axis >= -axes && axis < axes) order_.push_back(kept[axis < 0 ? axis + axes : axis]);
    }
    if (spec.transpose.size() != kept.size() || !std::ranges::is_permutation(order_, kept)) {
      reject("{}.transpose is {}, but must name each of the {} axes of a sample of {} once, from 0", spec.key,
             to_string(spec.transpose), axes, source.label());
    }
  }
  for (const std::size_t axis : order_) shape_.push_back(picks_[axis].count);
}

Box SampleView::box(const Part& part, Range rows) const {
  Box box;
  if (part.axis) box[*part.axis] = rows;
  if (part.array.ends_in_letters) box[part.array.shape.size() - 1] = {0, part.array.shape.back()};
  for (std::size_t axis = 0; axis < picks_.size() && dataset_axis(part, axis) < part.array.shape.size(); ++axis) {
    const std::size_t place = dataset_axis(part, axis);
    const AxisPick& pick = picks_[axis];
    const std::int64_t last = pick.first + (pick.count - 1) * pick.step;
    // Leaving out chunks pays; cutting contiguous rows into many small reads does not.
    const bool whole = part.array.chunk.empty() && (part.axis ? place > *part.axis : place > 0);
    box[place] =
        whole ? Range{0, part.array.shape[place]} : Range{std::min(pick.first, last), std::max(pick.first, last) + 1};
  }
  return box;
}

const std::byte* SampleView::locate(const Part& part, const Box& box, const Values& values, Walk& walk) const {
  const std::byte* first = values.first;
  for (std::size_t axis = 0; axis < picks_.size(); ++axis) {
    const std::size_t place = dataset_axis(part, axis);
    first += (picks_[axis].first - box[place].begin) * values.strides[place];
  }
  walk = {};
  for (std::size_t index = order_.size(); index-- > 0;) {
    const AxisPick& pick = picks_[order_[index]];
    walk.nest(pick.count, pick.step * values.strides[dataset_axis(part, order_[index])]);
  }
  return first;
}

}  // namespace tutti::io
