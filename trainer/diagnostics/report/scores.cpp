#include "trainer/diagnostics/report/scores.h"

#include <map>

#include "runtime/comm/solo_communicator.h"
#include "trainer/infer/inference_model.h"

namespace tutti {
namespace {

constexpr double kMostFlops = 1e12;
constexpr double kMostValues = 1e9;
constexpr double kLeastSamples = 8;
constexpr double kMostSamples = 200'000;

constexpr std::size_t kMostRows = 50;
constexpr std::size_t kMostClassesShownWhole = 1000;
constexpr std::size_t kConfusedClasses = 24;
constexpr std::size_t kMostCells = 20'000;

// By arithmetic and not by the clock, so that one run always gives one page.
std::int64_t affordable_samples(const InferenceModel& model) {
  double flops = 1;
  for (const LayerSummary& layer : model.layers()) flops += layer.depth == 0 ? layer.flops : 0;
  const auto values = static_cast<double>(element_count(model.input_shape()) + element_count(model.output_shape()));
  return std::llround(std::clamp(std::min(kMostFlops / flops, kMostValues / values), kLeastSamples, kMostSamples));
}

template <class Item, class Order>
void keep_first(std::vector<Item>& items, std::size_t most, Order order) {
  std::stable_sort(items.begin(), items.end(), order);
  items.resize(std::min(items.size(), most));
}

bool is_larger(const ConfusionCell& a, const ConfusionCell& b) { return a.count > b.count; }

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

ClassDigest digest(const Classification& classification) {
  const std::vector<ClassScores>& classes = classification.classes;
  ClassDigest result;
  for (std::int64_t index = 0; index < std::ssize(classes); ++index) {
    if (classes[index].support > 0) result.weakest.push_back(index);
  }
  keep_first(result.weakest, kMostRows, [&](std::int64_t a, std::int64_t b) {
    return std::pair(classes[a].f1, -classes[a].support) < std::pair(classes[b].f1, -classes[b].support);
  });
  for (const ConfusionCell& cell : classification.confusion) {
    if (cell.label != cell.predicted) result.mistakes.push_back(cell);
  }
  keep_first(result.mistakes, kMostRows, is_larger);
  if (classification.confusion.empty()) return result;

  std::map<std::int64_t, std::int64_t> places;
  if (classes.size() <= kMostClassesShownWhole) {
    for (std::int64_t index = 0; index < std::ssize(classes); ++index) places[index] = 0;
  } else {
    for (const ConfusionCell& cell : result.mistakes) {
      if (places.size() < kConfusedClasses) places.insert({{cell.label, 0}, {cell.predicted, 0}});
    }
  }
  for (auto& [index, place] : places) {
    place = std::ssize(result.matrix_classes);
    result.matrix_classes.push_back(index);
  }
  for (const auto& [label, predicted, count] : classification.confusion) {
    if (places.contains(label) && places.contains(predicted))
      result.matrix.push_back({places[label], places[predicted], count});
  }
  result.matrix_is_partial = result.matrix.size() > kMostCells;
  keep_first(result.matrix, kMostCells, [](const ConfusionCell& a, const ConfusionCell& b) {
    return std::pair(a.label == a.predicted, a.count) > std::pair(b.label == b.predicted, b.count);
  });
  return result;
}

}  // namespace tutti
