#include "trainer/run/validation.h"

#include <cmath>

#include "runtime/ops/class_counts.h"

namespace tutti {

ValidationScores::ValidationScores(const ops::LossSettings& loss, Replica& replica, Communicator& communicator)
    : loss_(loss),
      replica_(replica),
      communicator_(communicator),
      class_counts_(replica.exchange().class_counts.type.count()) {}

void ValidationScores::score(ops::LossTotals totals, ValidationReport& report) {
  communicator_.sum(&totals, sizeof totals / sizeof(double), DType::f64);
  report.loss = mean_loss(totals);
  if (loss_.has_accuracy() && totals.targets > 0) report.accuracy = totals.correct / totals.targets;
  const bool is_plain =
      loss_.kind == ops::LossKind::cross_entropy && loss_.label_smoothing == 0 && loss_.class_weights.empty();
  if (report.loss && is_plain && replica_.exchange().target.type.shape.size() == 2)
    report.perplexity = std::exp(*report.loss);
  report.mean_iou = mean_iou();
}

// Over the classes that occur, as a label or as a prediction.
std::optional<double> ValidationScores::mean_iou() {
  using Counts = ops::CountClasses;
  if (class_counts_.empty()) return std::nullopt;
  replica_.download(replica_.exchange().class_counts.place, std::as_writable_bytes(std::span(class_counts_)));
  communicator_.sum(class_counts_.data(), std::ssize(class_counts_), DType::f64);
  const std::size_t classes = class_counts_.size() / Counts::kRows;
  double sum = 0;
  double occurring = 0;
  for (std::size_t c = 0; c < classes; ++c) {
    const auto count = [&](Counts::Row row) { return class_counts_[row * classes + c]; };
    const double either = count(Counts::kPredicted) + count(Counts::kLabelled) - count(Counts::kCorrect);
    if (either == 0) continue;
    sum += count(Counts::kCorrect) / either;
    ++occurring;
  }
  return occurring > 0 ? std::optional(sum / occurring) : std::nullopt;
}

bool track_best(const StopSpec& spec, const ValidationReport& report, io::Progress& progress) {
  const bool is_loss = spec.metric == Metric::loss;
  const double value =
      (is_loss ? report.loss : (spec.metric == Metric::accuracy ? report.accuracy : report.mean_iou)).value_or(NAN);
  const double gain = is_loss ? progress.best_value - value : value - progress.best_value;
  if (!std::isfinite(value) || (progress.best_iteration > 0 && gain <= spec.min_delta)) {
    ++progress.validations_since_best;
    return false;
  }
  progress.best_iteration = report.iteration;
  progress.best_value = value;
  progress.validations_since_best = 0;
  return true;
}

}  // namespace tutti
