#include "trainer/run/output/checkpointer.h"

#include <random>
#include <sstream>

#include "runtime/comm/watch.h"
#include "trainer/run/output/rank_files.h"

namespace tutti {

Checkpointer::Checkpointer(const RunSpec& spec, const io::BatchOrder& order, Communicator& communicator,
                           SavedState& state, StopRequests& stops, io::CheckpointHeader header,
                           std::size_t spare_memory)
    : spec_(spec.checkpoint),
      order_(order),
      communicator_(communicator),
      state_(state),
      stops_(stops),
      header_(std::move(header)),
      folder_(spec.output),
      keeps_best_(spec_.keep_best || spec.stop.patience),
      has_room_for_tables_(order.rank > 0 || state.table_bytes() <= spare_memory / 2) {
  stops_.start_first_period();
}

bool Checkpointer::is_due(Range period) const {
  if (const std::int64_t every = spec_.every_iterations) return period.end / every > period.begin / every;
  // The steps that are left would take a period each, however long that is. So save() takes them at once.
  return order_.rank == 0 && since_saved_.seconds() >= spec_.every_seconds && has_ended_own_task();
}

bool Checkpointer::has_ended_own_task() const {
  return !task_.valid() || task_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Checkpointer::save_in_background(const io::Progress& progress) { save(progress, false, has_room_for_tables_); }

void Checkpointer::save_now(const io::Progress& progress, bool finished) { save(progress, finished, false); }

void Checkpointer::save(const io::Progress& progress, bool finished, bool may_go_on) {
  report_phase(RankPhase::writing_checkpoint, progress.iteration);
  finish_write();
  const Stopwatch pause;
  is_in_background_ = communicator_.all(may_go_on);
  state_.copy(is_in_background_);
  header_.progress = progress;
  header_.finished = finished ? 1 : 0;
  header_.position = order_.batch(progress.iteration - 1).end;
  if (order_.ranks > 1 && state_.own_bytes() > 0) {
    start(Step::write, open_rank_folder(), [this] {
      if (order_.rank == 0) return write_main_file();
      write_rank_file(order_.rank, [&](io::CheckpointWriter& file) { state_.write(file); });
    });
  } else {
    start(Step::commit, order_.rank == 0, [this] {
      write_main_file();
      commit();
    });
  }
  seconds_ = pause.seconds();
  if (!is_in_background_) finish_write();
  since_saved_.lap();
}

// Gives whether this rank sees it. Rank 0 writes for those that do not, one at a time.
bool Checkpointer::open_rank_folder() {
  header_.rank_folder = communicator_.maximum(order_.rank == 0 ? std::int64_t{std::random_device()()} + 1 : 0);
  on_first_rank(communicator_, [&] { io::create_folder(folder_.rank_folder(header_)); });
  const std::vector<int> left_to_first = ranks_that_miss(communicator_, folder_.rank_folder(header_));
  for (const int rank : left_to_first) {
    const SavedState::Bytes own = state_.fetch_own(rank);
    on_first_rank(communicator_, [&] {
      write_rank_file(rank, [&](io::CheckpointWriter& file) { state_.write_own(file, rank, own); });
    });
  }
  return !std::ranges::binary_search(left_to_first, order_.rank);
}

void Checkpointer::start(Step step, bool takes_part, const std::function<void()>& work) {
  step_ = step;
  if (!takes_part) return;
  task_ = std::async(is_in_background_ ? std::launch::async : std::launch::deferred, [work] {
    const Stopwatch clock;
    work();
    return clock.seconds();
  });
}

void Checkpointer::continue_write() {
  if (step_ != Step::idle && communicator_.all(has_ended_own_task())) take_next_step();
}

void Checkpointer::finish_write() {
  while (step_ != Step::idle) take_next_step();
}

void Checkpointer::take_next_step() {
  together(communicator_, [&] { seconds_ += task_.valid() ? task_.get() : 0; });
  const bool is_first = order_.rank == 0;
  if (step_ == Step::write) return start(Step::commit, is_first, [this] { commit(); });
  if (step_ == Step::commit) {
    std::string names;
    for (const std::filesystem::path& folder : unused_folders_) names += folder.filename().string() + "\n";
    std::istringstream list(communicator_.broadcast(names, 0));
    unused_folders_.clear();
    for (std::string name; std::getline(list, name);) unused_folders_.push_back(folder_.folder() / name);
  }
  if (step_ == Step::commit && !unused_folders_.empty()) {
    // So that rank 0 need not remove a file for each rank. It gets whatever is left.
    start(Step::remove_rank_files, !is_first, [this] {
      std::error_code ignored;
      for (const std::filesystem::path& folder : unused_folders_)
        std::filesystem::remove(io::CheckpointFolder::rank_file(folder, order_.rank), ignored);
    });
  } else if (step_ == Step::remove_rank_files) {
    start(Step::remove_rank_folders, is_first, [this] {
      std::error_code ignored;  // the next checkpoint tries again
      for (const std::filesystem::path& folder : unused_folders_) std::filesystem::remove_all(folder, ignored);
    });
  } else {
    step_ = Step::idle;
    last_seconds_ = seconds_;
  }
}

void Checkpointer::write_main_file() {
  io::create_folder(folder_.folder());
  state_.write(main_file_.emplace(folder_.file(header_.progress.iteration), header_));
}

void Checkpointer::write_rank_file(int rank, const std::function<void(io::CheckpointWriter&)>& fill) const {
  io::CheckpointHeader header = header_;
  header.run_file = header.given_run_file = header.record = "";
  io::CheckpointWriter file(io::CheckpointFolder::rank_file(folder_.rank_folder(header_), rank), header);
  fill(file);
  file.commit();
}

// The main file's name is what makes a checkpoint, so it comes last and goes first.
void Checkpointer::commit() {
  if (main_file_) main_file_->commit();
  main_file_.reset();
  folder_.prune(spec_.keep, keeps_best_ ? header_.progress.best_iteration : 0);
  unused_folders_ = folder_.unused_rank_folders();
}

}  // namespace tutti
