#pragma once

#include <compare>

#include "runtime/ops/control.h"
#include "trainer/compile/resolved_run.h"

namespace tutti {

// Names one of a run's programs. A period is the iterations from one average to the next.
struct Stage {
  // A training step by its place in its period, whose last includes the averaging, or a validation step. `warmup` is
  // `only` with a plain average, in a run whose others are not.
  enum Kind : std::uint8_t { only, warmup, first, middle, last, validation };

  Kind kind = only;
  bool is_short = false;  // planned for an epoch's last batch
  std::size_t set = 0;    // of a validation step, among the run's validation sets

  [[nodiscard]] bool is_training() const { return kind != validation; }
  [[nodiscard]] bool starts_period() const { return kind == only || kind == warmup || kind == first; }
  [[nodiscard]] bool ends_period() const { return kind == only || kind == warmup || kind == last; }
  auto operator<=>(const Stage&) const = default;
};

// What each iteration of a run is, as a function of its number. Periods and optimizer steps count on from the run's
// start.
class StepPlan {
 public:
  explicit StepPlan(const ResolvedRun& run);

  [[nodiscard]] Range period_of(std::int64_t iteration) const;
  [[nodiscard]] Stage stage_of(std::int64_t iteration) const;
  [[nodiscard]] Stage validation_stage(std::size_t set, std::int64_t batch) const;
  // `plateau_scale` is the share of the rate that a plateau schedule has left so far.
  [[nodiscard]] ops::StepControl control_for(std::int64_t iteration, double plateau_scale = 1) const;
  // The last iteration in this period after which a validation is due, counted from 1.
  [[nodiscard]] std::optional<std::int64_t> validation_due_in(Range period) const;
  // The optimizer steps that the iterations before this one have begun.
  [[nodiscard]] std::int64_t steps_before(std::int64_t iteration) const;
  [[nodiscard]] bool ends_optimizer_step(std::int64_t iteration) const;

  // The programs that the run needs, from its start to its end.
  [[nodiscard]] std::set<Stage> stages() const;
  [[nodiscard]] std::int64_t longest_period() const;
  // The samples that a stage computes. For a captured model they are just this rank's, and may be none.
  [[nodiscard]] std::int64_t rows_of(Stage stage) const;

 private:
  [[nodiscard]] Stage::Kind kind_of(std::int64_t iteration, Range period) const;
  [[nodiscard]] Stage sized(Stage::Kind kind, bool is_last_batch, std::size_t set = 0) const;
  [[nodiscard]] bool measures_norms(std::int64_t iteration) const;
  [[nodiscard]] double replica_weight(Range period) const;

  const ResolvedRun& run_;
  const RunSpec& spec_;
  std::int64_t after_warmup_;
  std::int64_t iterations_per_step_;
};

}  // namespace tutti
