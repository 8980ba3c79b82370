#pragma once

#include "trainer/infer/saved_run.h"

// A run's own data files, whatever directory a command was started in.
namespace tutti {

// Collective. Those that its validation read. Rejects files that are gone, or that hold other values now.
io::FileEntries find_validation_files(const SavedRun& run, Communicator& communicator);

// On rank 0: every path at which a file that training read may lie.
std::vector<std::filesystem::path> places_of_inputs(const SavedRun& run);

}  // namespace tutti
