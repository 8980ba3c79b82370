#pragma once

#include <filesystem>
#include <vector>

#include "trainer/infer/evaluation.h"

namespace tutti {

// The run's validation set, scored on the CPU. Of a large one, only as much as takes some seconds. Throws if the
// weights or the data are not at hand.
Evaluation score_for_report(const std::filesystem::path& output);

// What a page has room for, with any number of classes.
struct ClassDigest {
  std::vector<std::int64_t> weakest;         // by F1, among those that occur
  std::vector<ConfusionCell> mistakes;       // the commonest
  std::vector<std::int64_t> matrix_classes;  // all, or else the most confused
  std::vector<ConfusionCell> matrix;         // by their places in matrix_classes
  bool matrix_is_partial = false;            // small counts are left out
};

ClassDigest digest(const Classification& classification);

}  // namespace tutti
