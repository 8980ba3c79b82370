#pragma once

#include "trainer/infer/saved_run.h"

namespace tutti {

// A captured loss does not say what it compares. This gives the run with one of Tutti's own losses in its place for
// each output whose target can be told, so that the outputs can be scored. Nothing if there is no such output.
// The fields in `yes_or_no` hold only 0 and 1, although they are real numbers.
std::optional<SavedRun> with_likely_targets(const SavedRun& run, const std::vector<std::string>& yes_or_no = {});

}  // namespace tutti
