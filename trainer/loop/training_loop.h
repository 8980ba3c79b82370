#pragma once

#include <exception>

#include "io/data/prefetcher.h"
#include "runtime/base/stopwatch.h"
#include "trainer/listeners/listener.h"
#include "trainer/step/replica.h"

namespace tutti {

struct Feed {
  io::Prefetcher* batches = nullptr;
  io::BatchOrder order;
};

std::int64_t total_iterations(const RunConfig& config, const io::BatchOrder& order);

// Ranks meet only at a window's end. One that fails before then does nothing more until it gets there, and all then
// leave with its error.
class TrainingLoop {
 public:
  // `validation` may be without batches.
  TrainingLoop(const RunConfig& config, Communicator& communicator, Replica& replica, Feed train, Feed validation,
               const Listeners& listeners);

  // Collective. Tells the listeners of everything but the end.
  EndReport run();

 private:
  void run_window(Range iterations);
  IterationReport run_iteration(std::int64_t iteration, Range window);
  ValidationReport validate(std::int64_t iterations_done);

  [[nodiscard]] ops::StepControl control_for(std::int64_t iteration, Range window) const;
  [[nodiscard]] double replica_weight(Range window) const;

  template <class Work>
  void unless_failed(Work work);

  const RunConfig& config_;
  Communicator& communicator_;
  Replica& replica_;
  Feed train_;
  Feed validation_;
  const Listeners& listeners_;
  std::int64_t iterations_;

  std::exception_ptr failure_;
  Stopwatch iteration_watch_;
  Timing total_timing_;
  std::int64_t total_samples_ = 0;
};

}  // namespace tutti
