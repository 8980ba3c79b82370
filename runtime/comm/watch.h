#pragma once

#include <cstdint>
#include <string>

namespace tutti {

// What a rank is busy with, for the message that names it when it keeps the others waiting.
enum class RankPhase : std::uint8_t {
  starting,
  reading_data,
  waiting_for_batch,
  computing,
  validating,
  reading_checkpoint,
  writing_checkpoint,
  saving_weights,
  finishing,
};

struct RankActivity {
  RankPhase phase = RankPhase::starting;
  std::int64_t iteration = 0;  // 0 outside the training loop

  bool operator==(const RankActivity&) const = default;
};

// One relaxed store, so a step may call it freely.
void report_phase(RankPhase phase, std::int64_t iteration = 0);
RankActivity last_reported_activity();

// As in "computing, at iteration 7".
std::string describe(RankActivity activity);

// How long this rank waits for the others in one collective before it ends the job.
void set_collective_timeout(double seconds);
double collective_timeout();

}  // namespace tutti
