#include "trainer/run/listeners/progress_listener.h"

#include <cmath>

namespace tutti {
namespace {

constexpr double kSecondsBetweenBars = 0.1;
constexpr double kSecondsBetweenLines = 30;
constexpr int kBarWidth = 20;

void add_duration(Line& line, double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole >= 3600) {
    line.add("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
  } else {
    line.add("{}:{:02}", whole / 60, whole % 60);
  }
}

void add_losses(Line& line, std::span<const NamedLoss> losses) {
  for (const auto& [name, mean] : losses) {
    if (mean) line.add("; {}: {:.4f}", name, *mean);
  }
}

void add_result(Line& line, std::string_view loss_name, const ValidationReport& report) {
  if (report.loss) line.add("; {}: {:.4f}", loss_name, *report.loss);
  add_losses(line, report.losses());
  if (report.accuracy) line.add("; accuracy: {:.2f}%", 100 * *report.accuracy);
  if (report.perplexity) line.add("; perplexity: {:.4g}", *report.perplexity);
  if (report.mean_iou) line.add("; mean IoU: {:.2f}%", 100 * *report.mean_iou);
  for (const NamedScore& score : report.metrics) {
    if (!score.is_part) line.add("; {}: {:.4g}", score.name, score.value);
  }
}

}  // namespace

void ProgressListener::on_iteration(const IterationReport& report) {
  if (report.averaged_score) {
    averaged_score_ = report.averaged_score;
    std::ranges::copy(report.losses, losses_.begin());
  }
  const bool due = console_.has_bar()
                       ? report.iteration == first_ + 1 || since_shown_.seconds() >= kSecondsBetweenBars
                       : report.iteration % every_ == 0 || since_shown_.seconds() >= kSecondsBetweenLines;
  if (!due) return;
  since_shown_.lap();

  const double done = static_cast<double>(report.iteration) / static_cast<double>(iterations_);
  const std::int64_t percent = 100 * report.iteration / iterations_;
  Line line;
  if (console_.has_bar()) {
    const auto filled = static_cast<int>(done * kBarWidth);
    line.add("[{0:#<{1}}{0:.<{2}}] {3}%; epoch {4}", "", filled, kBarWidth - filled, percent, report.epoch);
    if (averaged_score_) line.add("; score: {:.4g}", *averaged_score_);
  } else {
    line.add("progress: iteration {} of {} ({}%); epoch {}", report.iteration, iterations_, percent, report.epoch);
    if (averaged_score_) line.add("; score after averaging: {:.4f}", *averaged_score_);
    add_losses(line, losses_);
  }
  add_duration(line.add("; time left: "), since_start_.seconds() * static_cast<double>(iterations_ - report.iteration) /
                                              static_cast<double>(report.iteration - first_));
  if (console_.has_bar()) return console_.show_bar(line);
  console_.print(line.view());
}

void ProgressListener::on_validation(const ValidationReport& report) {
  Line line;
  line.add("validation: iteration {}; epoch {}; samples: {}", report.iteration, report.epoch, report.samples);
  add_result(line, "loss", report);
  console_.print(line.view());
}

void ProgressListener::on_end(const EndReport& report) {
  console_.show_bar({});
  const Timing& timing = report.mean_timing;
  Line line;
  if (report.ending == Ending::early) {
    console_.print(fmt::format("stopping early: no better validation in the {} since iteration {}",
                               report.progress.validations_since_best, report.progress.best_iteration));
  }
  const char* verdict = report.ending == Ending::interrupted ? "interrupted" : "done";
  add_duration(line.add("{}: {} iterations in ", verdict, report.iterations), report.seconds);
  if (report.iterations > 0) {
    const double to_percent = 100 / timing.iteration;
    line.add("; samples/sec: {:.1f}; ETL: {:.1f}%; compute: {:.1f}%; sync: {:.1f}%",
             static_cast<double>(report.job_samples) / timing.iteration, timing.etl * to_percent,
             timing.compute * to_percent, timing.sync * to_percent);
  }
  if (report.validation) add_result(line, "validation loss", *report.validation);
  console_.print(line.view());
}

}  // namespace tutti
