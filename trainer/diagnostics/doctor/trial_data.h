#pragma once

#include "io/loader/split.h"

namespace tutti::doctor {

// The part of a run's data that a trial uses. It starts soon however large the files are, and is cached or streamed as
// the whole would be.
struct TrialData {
  io::Sources sources;
  io::LoadSettings loading;
  std::int64_t quick_rows = 0;  // as many as the job loads in a moment
  io::LoadSeconds probed;       // for one sample, on one thread
};

// Collective. `train` is planned but not prepared, and `moment` is in seconds.
TrialData choose_trial_data(const io::Split& train, const io::Sources& sources, const io::LoadSettings& loading,
                            double moment, Communicator& communicator);

}  // namespace tutti::doctor
