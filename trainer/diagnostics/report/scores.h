#pragma once

#include <filesystem>

#include "trainer/infer/evaluation.h"

namespace tutti {

// The run's validation set, scored on the CPU. Of a large one, only as much as takes some seconds. Throws if the
// weights or the data are not at hand.
Evaluation score_for_report(const std::filesystem::path& output);

}  // namespace tutti
