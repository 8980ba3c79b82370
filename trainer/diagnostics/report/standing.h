#pragma once

#include <optional>
#include <string>

#include "trainer/diagnostics/report/run_history.h"
#include "trainer/diagnostics/report/run_settings.h"

namespace tutti {

// What a run is judged by.
struct Yardstick {
  std::string curve = "validation_loss";
  bool is_higher_better = false;
};

// The metric that picks the run's best checkpoint.
Yardstick chosen_metric(const RunSettings& settings);

// A curve's best value, and the iterations among which that lies.
struct Standing {
  double best = 0;
  std::int64_t first = 0;
  std::int64_t last = 0;
};

// Nothing if the run has no such curve.
std::optional<Standing> standing_of(const RunHistory& history, const Yardstick& yardstick);

}  // namespace tutti
