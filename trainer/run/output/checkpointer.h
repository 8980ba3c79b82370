#pragma once

#include <future>

#include "io/checkpoint/checkpoint_folder.h"
#include "trainer/run/output/saved_state.h"
#include "trainer/run/output/stop_requests.h"

namespace tutti {

// Says when a run should save or stop, and writes its checkpoints on rank 0.
class Checkpointer {
 public:
  // `header` has all that stays the same through the run.
  Checkpointer(const RunSpec& spec, const io::BatchOrder& order, Communicator& communicator, SavedState& state,
               StopRequests& stops, io::CheckpointHeader header);

  // For the period that is about to end. Throws if the write in the background has failed.
  bool is_due(Range period);
  const char* stop_reason() { return stops_.reason(last_seconds_); }

  // Early stopping ends with the best weights, and so needs them whatever checkpoint.keep_best says.
  [[nodiscard]] bool keeps_best() const { return keeps_best_; }

  // On rank 0: waits for the write in the background, and throws if it has failed.
  void finish_write();

  // Collective. Returns once the state is copied, unless large tables leave no room for that.
  void save_in_background(const io::Progress& progress);

  // Collective. Returns once the file is complete.
  void save_now(const io::Progress& progress, bool finished);

 private:
  void save(const io::Progress& progress, bool finished, bool may_go_on);
  [[nodiscard]] double write(const io::CheckpointHeader& header) const;

  const CheckpointSpec& spec_;
  io::BatchOrder order_;
  Communicator& communicator_;
  SavedState& state_;
  StopRequests& stops_;
  io::CheckpointHeader header_;
  io::CheckpointFolder folder_;
  bool keeps_best_;
  bool has_room_for_tables_;
  Stopwatch since_saved_;
  double last_seconds_ = 0;
  std::future<double> writing_;  // last, since its destructor waits for the thread that uses the rest
};

}  // namespace tutti
