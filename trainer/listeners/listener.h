#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "io/data/batch.h"
#include "runtime/ops/control.h"
#include "trainer/step/timing.h"

namespace tutti {

// Absent if the targets weigh nothing, as in an empty share.
inline std::optional<double> mean_loss(const ops::LossTotals& totals) {
  return totals.weight > 0 ? std::optional(totals.loss / totals.weight) : std::nullopt;
}

// Of one rank. Iterations and epochs count from 1.
struct IterationReport {
  std::int64_t iteration = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  double learning_rate = 0;
  Timing timing;
  io::LoadSeconds load;
  ops::LossTotals totals;
  std::optional<double> averaged_score;  // of all ranks, at a window's end
};

// Of all ranks.
struct ValidationReport {
  std::int64_t iteration = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  std::optional<double> loss;
  std::optional<double> accuracy = std::nullopt;
  std::optional<double> perplexity = std::nullopt;
  std::optional<double> mean_iou = std::nullopt;
};

struct EndReport {
  std::int64_t iterations = 0;
  double seconds = 0;  // with validation
  std::int64_t rank_samples = 0;
  std::int64_t job_samples = 0;
  Timing mean_timing;  // the whole run's, averaged over the ranks
  std::optional<ValidationReport> validation;
};

// Every rank has its own. Until on_end, a listener must not allocate.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_iteration(const IterationReport& report) = 0;
  virtual void on_validation(const ValidationReport& /*report*/) {}
  virtual void on_end(const EndReport& report) = 0;
};

using Listeners = std::vector<std::unique_ptr<Listener>>;

}  // namespace tutti
