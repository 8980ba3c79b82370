#include "trainer/diagnostics/report/scores.h"

#include "runtime/comm/solo_communicator.h"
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

}  // namespace

Evaluation score_for_report(const std::filesystem::path& output) {
  const SavedRun run = open_run({output, "", {"device=cpu"}});  // the GPU may be the running job's
  EvaluationOptions options;
  options.top_k.clear();
  options.roc_auc = false;
  options.most_samples = affordable_samples(InferenceModel(run));
  SoloCommunicator alone;
  return evaluate_run(run, options, alone);
}

}  // namespace tutti
