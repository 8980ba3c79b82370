#pragma once

#include <array>
#include <exception>

#include "io/data/prefetcher.h"
#include "trainer/listeners/listener.h"
#include "trainer/step/step_queue.h"

namespace tutti {

struct Feed {
  io::Prefetcher* batches = nullptr;
  io::BatchOrder order;
};

// Ranks meet only for a step that communicates, which is mostly a window's last. One whose data or listeners fail
// before then does nothing more until it gets there, and all then leave with its error.
class TrainingLoop {
 public:
  // `validation` may be without batches.
  TrainingLoop(const RunConfig& config, Communicator& communicator, StepQueue& steps, Feed train, Feed validation,
               const Listeners& listeners);

  // Collective. Tells the listeners of everything but the end.
  EndReport run();

 private:
  void submit(std::int64_t iteration);
  void report_oldest();
  ValidationReport validate(std::int64_t iterations_done);
  std::optional<double> mean_iou();

  [[nodiscard]] Range window_of(std::int64_t iteration) const;
  [[nodiscard]] ops::StepControl control_for(std::int64_t iteration) const;
  [[nodiscard]] double replica_weight(Range window) const;

  template <class Work>
  void unless_failed(Work work);

  const RunConfig& config_;
  Communicator& communicator_;
  StepQueue& steps_;
  Feed train_;
  Feed validation_;
  const Listeners& listeners_;
  std::int64_t iterations_;
  std::vector<double> class_counts_;
  std::array<io::LoadSeconds, StepQueue::kMostInFlight> loads_{};  // by iteration, until it is reported

  std::exception_ptr failure_;
  double hand_back_seconds_ = 0;
  std::int64_t reported_ = 0;
  Timing total_timing_;
  std::int64_t total_samples_ = 0;
};

}  // namespace tutti
