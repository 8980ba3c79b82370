#pragma once

#include <future>

#include "io/checkpoint/checkpoint_folder.h"
#include "trainer/run/output/saved_state.h"
#include "trainer/run/output/stop_requests.h"

namespace tutti {

// Says when a run should save or stop, and writes its checkpoints. Rank 0 writes the main file, and the others any
// state of their own, side by side.
class Checkpointer {
 public:
  // `header` has all that stays the same through the run.
  Checkpointer(const RunSpec& spec, const io::BatchOrder& order, Communicator& communicator, SavedState& state,
               StopRequests& stops, io::CheckpointHeader header, std::size_t spare_memory);

  // For the period that is about to end.
  [[nodiscard]] bool is_due(Range period) const;
  const char* stop_reason() { return stops_.reason(last_seconds_); }

  // Early stopping ends with the best weights, and so needs them whatever checkpoint.keep_best says.
  [[nodiscard]] bool keeps_best() const { return keeps_best_; }

  // Collective. Both move the write in the background on, and throw if it has failed. The first never waits for it, and
  // sends nothing if there is none.
  void continue_write();
  void finish_write();

  // Collective. Returns once the state is copied, unless there is no room for that.
  void save_in_background(const io::Progress& progress);

  // Collective. Returns once the checkpoint is complete.
  void save_now(const io::Progress& progress, bool finished);

 private:
  // Each begins when all ranks have ended the one before.
  enum class Step : std::uint8_t { idle, write, commit, remove_rank_files, remove_rank_folders };

  void save(const io::Progress& progress, bool finished, bool may_go_on);
  bool open_rank_folder();
  void start(Step step, bool takes_part, const std::function<void()>& work);
  [[nodiscard]] bool has_ended_own_task() const;
  void take_next_step();
  void write_main_file();
  void write_rank_file(int rank, const std::function<void(io::CheckpointWriter&)>& fill) const;
  void commit();

  const CheckpointSpec& spec_;
  io::BatchOrder order_;
  Communicator& communicator_;
  SavedState& state_;
  StopRequests& stops_;
  io::CheckpointHeader header_;  // of the latest
  io::CheckpointFolder folder_;
  bool keeps_best_;
  bool has_room_for_tables_;  // the memory plan counts all other copies
  Stopwatch since_saved_;
  double seconds_ = 0;  // that this rank has spent on the latest
  double last_seconds_ = 0;

  Step step_ = Step::idle;
  bool is_in_background_ = false;
  std::optional<io::CheckpointWriter> main_file_;
  std::vector<std::filesystem::path> unused_folders_;
  std::future<double> task_;  // gives its seconds; last, since its destructor waits for the thread that uses the rest
};

}  // namespace tutti
