#include "trainer/run/output/checkpointer.h"

#include "runtime/base/resources.h"
#include "runtime/comm/watch.h"

namespace tutti {

Checkpointer::Checkpointer(const RunSpec& spec, const io::BatchOrder& order, Communicator& communicator,
                           SavedState& state, StopRequests& stops, io::CheckpointHeader header)
    : spec_(spec.checkpoint),
      order_(order),
      communicator_(communicator),
      state_(state),
      stops_(stops),
      header_(std::move(header)),
      folder_(spec.output),
      keeps_best_(spec_.keep_best || spec.stop.patience),
      has_room_for_tables_(state.table_bytes() <= available_memory() / 2) {
  stops_.start_first_period();
}

bool Checkpointer::is_due(Range period) {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) finish_write();
  if (const std::int64_t every = spec_.every_iterations) return period.end / every > period.begin / every;
  return order_.rank == 0 && !writing_.valid() && since_saved_.seconds() >= spec_.every_seconds;
}

void Checkpointer::save_in_background(const io::Progress& progress) { save(progress, false, has_room_for_tables_); }

void Checkpointer::save_now(const io::Progress& progress, bool finished) { save(progress, finished, false); }

void Checkpointer::save(const io::Progress& progress, bool finished, bool may_go_on) {
  report_phase(RankPhase::writing_checkpoint, progress.iteration);
  on_first_rank(communicator_, [&] { finish_write(); });
  state_.copy(may_go_on);
  on_first_rank(communicator_, [&] {
    io::CheckpointHeader header = header_;
    header.progress = progress;
    header.finished = finished ? 1 : 0;
    header.position = order_.batch(progress.iteration - 1).end;
    writing_ =
        std::async(may_go_on ? std::launch::async : std::launch::deferred, [this, header] { return write(header); });
    if (!may_go_on) finish_write();
  });
  since_saved_.lap();
}

// Gives the seconds that it took.
double Checkpointer::write(const io::CheckpointHeader& header) const {
  const Stopwatch clock;
  io::create_folder(folder_.folder());
  io::CheckpointWriter file(folder_.file(header.progress.iteration), header);
  state_.write(file);
  file.commit();
  folder_.prune(spec_.keep, keeps_best_ ? header.progress.best_iteration : 0);
  return clock.seconds();
}

void Checkpointer::finish_write() {
  if (writing_.valid()) last_seconds_ = writing_.get();
}

}  // namespace tutti
