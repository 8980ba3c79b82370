#pragma once

#include "runtime/base/range.h"
#include "trainer/infer/predict/labels.h"

namespace tutti::predict {

// The times that lie these steps after each anchor, by anchor and then step. `clock` has a time for each frame, and
// `series` are its stretches, ascending. Beyond its end, a series goes on at its usual step, or month by month.
// Nothing if one is too short to show its step.
std::optional<Labels> later_times(Labels clock, const std::vector<Range>& series, const Shape& anchors,
                                  const Shape& steps);

}  // namespace tutti::predict
