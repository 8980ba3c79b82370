#include "trainer/infer/class_counts.h"

#include <algorithm>

#include "runtime/comm/collect.h"

namespace tutti {
namespace {

double ratio_or_zero(double part, double whole) { return whole > 0 ? part / whole : 0; }

template <class Weight>
RetrievalScores average(const std::vector<ClassScores>& classes, Weight weight_of) {
  RetrievalScores sum;
  double total = 0;
  for (const ClassScores& each : classes) {
    const auto weight = static_cast<double>(weight_of(each));
    sum = {sum.precision + weight * each.precision, sum.recall + weight * each.recall, sum.f1 + weight * each.f1};
    total += weight;
  }
  return {ratio_or_zero(sum.precision, total), ratio_or_zero(sum.recall, total), ratio_or_zero(sum.f1, total)};
}

}  // namespace

void ConfusionCounts::add(std::int64_t label, std::int64_t predicted, std::int64_t count) {
  if (has_overflowed_) return;
  counts_[label * classes_ + predicted] += count;
  has_overflowed_ = counts_.size() > kMostCells;
  if (has_overflowed_) counts_ = {};
}

std::vector<ConfusionCell> ConfusionCounts::cells() const {
  std::vector<ConfusionCell> cells;
  cells.reserve(counts_.size());
  for (const auto& [key, count] : counts_) cells.push_back({key / classes_, key % classes_, count});
  std::ranges::sort(cells, {}, [](const ConfusionCell& cell) { return std::pair(cell.label, cell.predicted); });
  return cells;
}

std::vector<ConfusionCell> ConfusionCounts::gather(Communicator& communicator) const {
  if (communicator.any(has_overflowed_)) return {};
  ConfusionCounts all(classes_);
  collect_on_first_rank(communicator, cells(), [&](std::span<const ConfusionCell> more) {
    for (const ConfusionCell& cell : more) all.add(cell.label, cell.predicted, cell.count);
  });
  return all.cells();
}

ClassScores scores_of(const ClassCount& count) {
  ClassScores scores;
  scores.precision = ratio_or_zero(count.correct, count.predicted);
  scores.recall = ratio_or_zero(count.correct, count.support);
  scores.f1 = ratio_or_zero(2 * count.correct, count.predicted + count.support);
  scores.support = static_cast<std::int64_t>(count.support);
  scores.predicted = static_cast<std::int64_t>(count.predicted);
  return scores;
}

void average_classes(Classification& result) {
  result.weighted = average(result.classes, [](const ClassScores& each) { return each.support; });
  result.macro = average(result.classes, [&](const ClassScores& each) {
    return result.is_multilabel || each.support + each.predicted > 0;
  });
  double sum = 0;
  double defined = 0;
  for (const ClassScores& each : result.classes) {
    sum += each.roc_auc.value_or(0);
    defined += each.roc_auc ? 1 : 0;
  }
  if (defined > 0) result.roc_auc = sum / defined;
}

double mean_iou(const std::vector<ClassCount>& counts) {
  double sum = 0;
  double occurring = 0;
  for (const ClassCount& count : counts) {
    const double either = count.predicted + count.support - count.correct;
    sum += ratio_or_zero(count.correct, either);
    occurring += either > 0 ? 1 : 0;
  }
  return ratio_or_zero(sum, occurring);
}

}  // namespace tutti
