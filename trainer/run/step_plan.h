#pragma once

#include "io/checkpoint/checkpoint_file.h"
#include "io/samples/batch_order.h"
#include "runtime/ops/control.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// What each iteration of a run is, as a function of its number. Windows and optimizer steps count on from `start`.
class StepPlan {
 public:
  StepPlan(const RunSpec& spec, const io::BatchOrder& order, const io::Progress& start, std::int64_t iterations)
      : spec_(spec),
        order_(order),
        start_(start),
        iterations_(iterations),
        after_warmup_(std::max(start.iteration, spec.sync.warmup)) {}

  [[nodiscard]] Range window_of(std::int64_t iteration) const;
  [[nodiscard]] ops::StepControl control_for(std::int64_t iteration) const;

  // The optimizer steps that the iterations before this one have begun.
  [[nodiscard]] std::int64_t steps_before(std::int64_t iteration) const;

 private:
  [[nodiscard]] bool measures_norms(std::int64_t iteration) const;
  [[nodiscard]] double replica_weight(Range window) const;

  const RunSpec& spec_;
  io::BatchOrder order_;
  io::Progress start_;
  std::int64_t iterations_;
  std::int64_t after_warmup_;
};

}  // namespace tutti
