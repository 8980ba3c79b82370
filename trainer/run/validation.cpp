#include "trainer/run/validation.h"

#include <cmath>

#include "runtime/ops/class_counts.h"

namespace tutti {
namespace {

double chosen_value(const StopSpec& spec, const ValidationReport& report) {
  if (spec.metric == Metric::loss) return report.loss.value_or(NAN);
  return (spec.metric == Metric::accuracy ? report.accuracy : report.mean_iou).value_or(NAN);
}

}  // namespace

ValidationScores::ValidationScores(const ResolvedRun& run, Replica& replica, Communicator& communicator)
    : run_(run),
      replica_(replica),
      communicator_(communicator),
      class_counts_(replica.exchange().class_counts.type.count()) {}

void ValidationScores::score(EachLoss totals, ValidationReport& report) {
  const std::vector<LossSpec>& losses = run_.spec->losses;
  communicator_.sum(totals.data(), std::ssize(losses) * std::int64_t{sizeof(ops::LossTotals) / sizeof(double)},
                    DType::f64);
  bool has_classes = false;
  for (std::size_t index = 0; const LossSpec& loss : losses) {
    const ops::LossTotals& own = totals.at(index);
    const std::optional<double> mean = mean_loss(own);
    report.named.at(index++) = {loss.name, mean};
    if (mean) report.loss = report.loss.value_or(0) + loss.weight * *mean;
    if (!loss.settings.has_accuracy() || std::exchange(has_classes, true)) continue;
    if (own.targets > 0) report.accuracy = own.correct / own.targets;
    if (mean && loss.is_log_likelihood() && run_.fields[loss.target].sample.size() == 1)
      report.perplexity = std::exp(*mean);
  }
  report.named_count = losses.size() > 1 ? losses.size() : 0;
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
  const double value = chosen_value(spec, report);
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

void track_plateau(const RunSpec& spec, const ValidationReport& report, io::Plateau& plateau) {
  if (spec.schedule.kind != Schedule::Kind::plateau) return;
  const PlateauRule& rule = spec.schedule.plateau;
  const double value = chosen_value(spec.stop, report);
  const double gain = spec.stop.metric == Metric::loss ? plateau.best - value : value - plateau.best;
  const bool is_better =
      std::isfinite(value) && (std::isnan(plateau.best) || gain > rule.threshold * std::abs(plateau.best));
  if (is_better) plateau.best = value;
  plateau.misses = is_better || plateau.cooldown > 0 ? 0 : plateau.misses + 1;
  if (plateau.cooldown > 0) --plateau.cooldown;
  if (plateau.misses > rule.patience) plateau = {plateau.best, 0, rule.cooldown, plateau.cuts + 1};
}

}  // namespace tutti
