#pragma once

#include <cstdint>
#include <optional>

#include "trainer/spec/metric_spec.h"
#include "trainer/spec/schedule.h"

namespace tutti {

struct CheckpointSpec {
  bool enabled = false;
  std::int64_t every_iterations = 0;  // 0 if by time
  double every_seconds = 0;
  std::int64_t keep = 1;
  bool keep_best = false;
};

// How a run is judged, and what ends it before its last iteration.
struct StopSpec {
  std::optional<double> time_limit;
  ScheduleLength validate_every{1, true};  // in iterations, or in epochs
  ChosenMetric metric;
  std::optional<std::int64_t> patience;
  double min_delta = 0;
  bool skip_non_finite = false;
};

CheckpointSpec read_checkpoint(const Setting& run);

StopSpec read_stops(const Setting& train, const CheckpointSpec& checkpoint, ChosenMetric metric, bool validates);

}  // namespace tutti
