#include "trainer/diagnostics/report/learning_findings.h"

#include <cmath>

#include "runtime/base/text.h"

namespace tutti {
namespace {

using Curve = std::span<const Series::Point>;
using MaybeFinding = std::optional<LearningFinding>;

constexpr double kLeastRise = 0.05;  // of the best validation loss
constexpr std::size_t kLossStretches = 8;
constexpr double kExplosion = 100;
constexpr double kDeadRate = 1e-3;  // of the highest
constexpr double kDeadShare = 0.25;
constexpr double kLeastGain = 0.02;  // over a prediction that needs no model

double quantile(Curve curve, double share) {
  std::vector<double> means;
  for (const Series::Point& point : curve) means.push_back(point.mean());
  std::ranges::sort(means);
  return means[std::llround(share * static_cast<double>(means.size() - 1))];
}

// The median over a tenth of the curve, up to an iteration.
double level_at(Curve curve, std::int64_t iteration) {
  const auto end = std::max<std::ptrdiff_t>(
      1, std::ranges::count_if(curve, [&](const Series::Point& point) { return point.first <= iteration; }));
  return quantile(curve.first(end).last(std::min(end, 1 + std::ssize(curve) / 10)), 0.5);
}

MaybeFinding overfitting(const RunHistory& history) {
  const Curve training = history.points(history.training_loss());
  const Curve validation = history.points("validation_loss");
  if (training.empty() || validation.empty()) return std::nullopt;
  const auto best = std::ranges::min_element(validation, {}, &Series::Point::mean);
  const auto since = static_cast<std::size_t>(validation.end() - best - 1);
  if (since < 2) return std::nullopt;
  // One bad validation is noise, and so is a rise that is tiny beside the fall before it.
  const double recent = quantile(validation.last(std::max<std::size_t>(2, since / 3)), 0);
  const double margin = std::max(kLeastRise * std::abs(best->mean()), 0.02 * (validation[0].mean() - best->mean()));
  const double before = level_at(training, best->last);
  const double now = level_at(training, validation.back().last);
  if (recent <= best->mean() + margin || now >= before - kLeastRise * std::abs(before)) return std::nullopt;
  return LearningFinding{
      "Overfitting",
      fmt::format(
          "The validation loss was lowest at iteration {}, and has since risen from {:.4g} to {:.4g}. Meanwhile "
          "the training loss fell from {:.4g} to {:.4g}.",
          format_count(best->last), best->mean(), validation.back().mean(), before, now),
      "Use the best checkpoint (--checkpoint best), or set train.early_stopping. More data, augmentation, weight decay "
      "or dropout may let it train for longer."};
}

std::string signs_of_divergence(const RunHistory& history) {
  const bool has_ended_well = history.ending == "complete" || history.ending == "stopped_early";
  // A loss that is never finite comes from the data or the model.
  if (history.first_non_finite > 1 && !has_ended_well && history.last_non_finite == history.iteration) {
    return fmt::format("Training met NaN or infinity at iteration {}.", format_count(history.first_non_finite));
  }
  const Curve loss = history.points(history.training_loss());
  if (loss.size() < 2 * kLossStretches) return "";
  const double start = loss[0].count > 1 ? loss[0].low : loss[0].mean();
  const auto peak = std::ranges::max_element(loss, {}, &Series::Point::mean);
  if (start > 0 && peak->mean() > kExplosion * start && quantile(loss, 0.1) > start / 2) {
    return fmt::format(
        "The training loss began at {:.4g}, shot up to {:.4g} by iteration {}, and has not fallen since "
        "to half of where it began.",
        start, peak->mean(), format_count(peak->last));
  }
  // Even the better batches of the last stretch must be worse than the poorer ones of an earlier stretch.
  const std::size_t length = loss.size() / kLossStretches;
  const double opening = quantile(loss.first(std::max<std::size_t>(3, length / 4)), 1);
  double low = opening;
  for (std::size_t first = 0; first + 2 * length <= loss.size(); first += length) {
    low = std::min(low, quantile(loss.subspan(first, length), 0.75));
  }
  if (quantile(loss.last(length), 0.25) <= low + std::max(std::abs(low) / 2, (opening - low) / 4)) return "";
  return fmt::format("The training loss was down to {:.4g}, and has climbed to {:.4g}.", low,
                     quantile(loss.last(length), 0.5));
}

MaybeFinding high_rate(const RunHistory& history) {
  const std::string signs = signs_of_divergence(history);
  if (signs.empty()) return std::nullopt;
  return LearningFinding{"The learning rate looks too high", signs,
                         "Try a tenth of optimizer.lr, a schedule.warmup, or optimizer.clip_norm. If that does not "
                         "help, check that the inputs and targets are normalised."};
}

MaybeFinding dead_rate(const RunHistory& history) {
  const Curve rates = history.points("lr");
  if (rates.empty()) return std::nullopt;
  const double peak = std::ranges::max(rates, {}, &Series::Point::high).high;
  std::size_t alive = rates.size();
  while (alive > 0 && rates[alive - 1].high <= kDeadRate * peak) --alive;
  if (alive == rates.size()) return std::nullopt;
  const double share = 1 - static_cast<double>(rates[alive].first - 1) / static_cast<double>(rates.back().last);
  if (share < kDeadShare) return std::nullopt;
  return LearningFinding{
      "The learning rate has died",
      peak <= 0
          ? "It has been 0 throughout, so nothing was learnt."
          : fmt::format("Since iteration {}, for {:.0f}% of the run, it has been at most a thousandth of its peak "
                        "of {:.3g}. Such steps hardly change the weights.",
                        format_count(rates[alive].first), 100 * share, peak),
      "Check optimizer.lr, and let the schedule fall more slowly or end the run sooner."};
}

MaybeFinding no_better_than(const std::string& rival, const std::vector<QuantityErrors>& quantities,
                            std::optional<double> QuantityErrors::*baseline, const char* advice) {
  std::vector<std::string> cases;
  for (const QuantityErrors& each : quantities) {
    const double theirs = (each.*baseline).value_or(HUGE_VAL);
    if (each.rmse < (1 - kLeastGain) * theirs) continue;
    cases.push_back(
        fmt::format("{:.4g} against {:.4g}{}", each.rmse, theirs, each.name.empty() ? "" : " for " + each.name));
  }
  if (cases.empty()) return std::nullopt;
  const std::string part =
      cases.size() < quantities.size() ? fmt::format(", in {} of {} quantities", cases.size(), quantities.size()) : "";
  return LearningFinding{fmt::format("No better than {}{}", rival, part),
                         fmt::format("The model's RMSE is not even 2% below that of {}: {}.", rival, first_few(cases)),
                         advice};
}

MaybeFinding no_better_than_majority(const Classification& scores) {
  if (scores.is_multilabel || scores.classes.empty()) return std::nullopt;
  double targets = 0;
  double present = 0;
  double recalls = 0;
  for (const ClassScores& each : scores.classes) {
    targets += static_cast<double>(each.support);
    present += each.support > 0 ? 1 : 0;
    recalls += each.recall;
  }
  const ClassScores& commonest = *std::ranges::max_element(scores.classes, {}, &ClassScores::support);
  const double share = static_cast<double>(commonest.support) / targets;
  // A model may rightly give up some accuracy to find rare classes. Any guess has recalls that add up to 1.
  const bool finds_others = recalls - 1 > 0.1 * (present - 1);
  if (present < 2 || finds_others || scores.accuracy > share + kLeastGain * (1 - share)) return std::nullopt;
  return LearningFinding{"No better than the majority class",
                         fmt::format("The accuracy is {:.1f}%. Always answering '{}' gives {:.1f}%.",
                                     100 * scores.accuracy, commonest.name, 100 * share),
                         "Check with tutti preview that inputs and labels belong together. Then train for longer, or "
                         "weigh rare classes up."};
}

}  // namespace

std::vector<LearningFinding> judge_curves(const RunHistory& history) {
  std::vector<LearningFinding> findings;
  const MaybeFinding unstable = high_rate(history);  // whose jumps could pass for overfitting
  for (const MaybeFinding& finding : {unstable ? unstable : overfitting(history), dead_rate(history)}) {
    if (finding) findings.push_back(*finding);
  }
  return findings;
}

std::vector<LearningFinding> judge_scores(const ReportScores& scores) {
  std::vector<LearningFinding> findings;
  for (std::size_t index = 0; index < scores.outputs.size(); ++index) {
    const LossScores& loss = scores.evaluation.losses[index];
    const OutputFacts& output = scores.outputs[index];
    const auto add = [&](MaybeFinding finding) {
      if (!finding) return;
      if (scores.outputs.size() > 1) finding->title += fmt::format(" ({})", loss.name);
      if (scores.targets_are_guessed) {
        finding->evidence +=
            fmt::format(" This takes the output '{}' as it is for a prediction of '{}'.", loss.name, output.target);
      }
      findings.push_back(std::move(*finding));
    };
    if (loss.classification) add(no_better_than_majority(*loss.classification));
    add(no_better_than("predicting the mean", output.quantities, &QuantityErrors::rmse_of_mean,
                       "Check with tutti preview that inputs and targets belong together, and that both are "
                       "normalised. Then train for longer, or try another learning rate."));
    add(no_better_than(output.has_earlier_step ? "repeating the last state" : "copying the input", output.quantities,
                       &QuantityErrors::rmse_of_last_state,
                       "Let the model predict the change, and add that to its input. Or train for longer."));
  }
  return findings;
}

}  // namespace tutti
