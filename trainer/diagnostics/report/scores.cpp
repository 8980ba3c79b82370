#include "trainer/diagnostics/report/scores.h"

#include "runtime/comm/solo_communicator.h"
#include "trainer/diagnostics/report/likely_targets.h"
#include "trainer/infer/inference_model.h"

namespace tutti {
namespace {

constexpr double kMostFlops = 1e12;
constexpr double kMostValues = 1e9;
constexpr double kLeastSamples = 8;
constexpr double kMostSamples = 200'000;

// By arithmetic and not by the clock, so that one run always gives one page.
std::int64_t affordable_samples(const InferenceModel& model) {
  const double flops = 1 + model.model().forward_flops();
  double values = 0;
  for (const InferenceModel::Input& input : model.inputs()) values += static_cast<double>(element_count(input.sample));
  for (const Head& head : model.heads()) values += static_cast<double>(element_count(head.shape));
  return std::llround(std::clamp(std::min(kMostFlops / flops, kMostValues / values), kLeastSamples, kMostSamples));
}

ReportScores evaluate_and_study(const SavedRun& run) {
  const InferenceModel model(run);
  std::vector<OutputStudy> studies;
  EvaluationOptions options;
  options.top_k.clear();
  options.roc_auc = false;
  options.most_samples = affordable_samples(model);
  options.on_batch = [&](const DataPass& pass, std::span<const HeadBatch> batches, std::int64_t tile) {
    for (std::size_t index = 0; index < model.heads().size(); ++index) {
      if (studies.size() == index) studies.emplace_back(model, model.heads()[index], pass.split());
      studies[index].add(pass.batch(), batches[index], tile);
    }
  };
  SoloCommunicator alone;
  ReportScores scores;
  scores.evaluation = evaluate_run(run, options, alone);
  for (const OutputStudy& study : studies) scores.outputs.push_back(study.facts());
  return scores;
}

std::optional<ReportScores> score_likely_targets(const SavedRun& run, std::vector<std::string> yes_or_no = {}) {
  const std::optional<SavedRun> paired = with_likely_targets(run, yes_or_no);
  if (!paired) return std::nullopt;
  ReportScores scores = evaluate_and_study(*paired);
  scores.targets_are_guessed = true;
  if (!yes_or_no.empty()) return scores;
  for (const OutputFacts& output : scores.outputs) {
    if (output.seems_yes_or_no) yes_or_no.push_back(output.target);
  }
  return yes_or_no.empty() ? scores : score_likely_targets(run, yes_or_no);
}

}  // namespace

ReportScores score_for_report(const std::filesystem::path& output) {
  const SavedRun run = open_run({output, "", {"device=cpu"}});  // the GPU may be the running job's
  if (!run.spec.model.gives_losses) return evaluate_and_study(run);
  std::string problem = "no output has the name of a field, or the shape of just one";
  try {
    if (std::optional<ReportScores> scores = score_likely_targets(run)) return std::move(*scores);
  } catch (const std::exception& error) {  // the guess was wrong, or else the loss will fail too
    problem = error.what();
  }
  ReportScores scores = evaluate_and_study(run);
  scores.why_no_outputs = problem;
  return scores;
}

}  // namespace tutti
