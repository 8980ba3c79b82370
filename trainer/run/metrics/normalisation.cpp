#include "trainer/run/metrics/normalisation.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.h"

namespace tutti {

Normalisation normalisation_of(const io::FieldSpec& spec, const Shape& shape) {
  Normalisation result{spec.mean, spec.deviation, spec.fill};
  const std::size_t entries = std::max({spec.mean.size(), spec.deviation.size(), spec.fill.size()});
  if (entries == 1) return result;
  const std::int64_t axes = std::ssize(shape);
  const std::int64_t axis = spec.channel_axis < 0 ? spec.channel_axis + axes : spec.channel_axis;
  const std::int64_t channels = axis >= 0 && axis < axes ? shape[axis] : 0;
  for (std::vector<double>* list : {&result.mean, &result.deviation, &result.fill}) {
    if (list->empty()) continue;
    if (list->size() == 1) list->resize(entries, double{list->front()});
    const std::int64_t surplus = std::ssize(*list) - channels;
    // A crop may have cut the channel axis, from both ends.
    if (channels == 0 || list->size() != entries || surplus < 0 || (surplus > 0 && axis < axes - 2)) {
      reject("{}.mean and std do not suit samples of shape {}. Give one value, or one for each channel", spec.key,
             to_string(shape));
    }
    list->erase(list->begin(), list->begin() + surplus / 2);
    list->resize(channels);
  }
  result.channel_length = element_count(axes_from(shape, axis + 1));
  return result;
}

bool Normalisation::needs_fp64() const {
  for (std::size_t c = 0; c < mean.size(); ++c) {
    if (std::abs(mean[c]) > 0x1p8 * deviation[c] || deviation[c] > 0x1p100 || deviation[c] < 0x1p-100) return true;
  }
  return false;
}

}  // namespace tutti
