#pragma once

#include <unordered_map>
#include <vector>

#include "trainer/infer/evaluation.h"

namespace tutti {

// In doubles, which are exact for counts and which the ranks can add up.
struct ClassCount {
  double correct = 0;
  double predicted = 0;
  double support = 0;
  double negatives = 0;
  double wins = 0;  // the pairs of a positive and a negative that the scores put in that order
};

// How often each label met each prediction.
class ConfusionCounts {
 public:
  explicit ConfusionCounts(std::int64_t classes) : classes_(classes) {}

  void add(std::int64_t label, std::int64_t predicted, std::int64_t count = 1);

  // Collective. Gives rank 0 those of all ranks, or none if there are too many.
  [[nodiscard]] std::vector<ConfusionCell> gather(Communicator& communicator) const;

 private:
  static constexpr std::size_t kMostCells = 2'000'000;

  [[nodiscard]] std::vector<ConfusionCell> cells() const;

  std::int64_t classes_;
  std::unordered_map<std::int64_t, std::int64_t> counts_;
  bool has_overflowed_ = false;
};

// All but the name and the area under the ROC curve.
ClassScores scores_of(const ClassCount& count);

// From the classes' own scores, fills in the averages and the ROC AUC.
void average_classes(Classification& result);

// Over the classes that occur, as a label or as a prediction.
double mean_iou(const std::vector<ClassCount>& counts);

}  // namespace tutti
