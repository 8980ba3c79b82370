#include <nlohmann/json.hpp>

#include "trainer/infer/evaluation.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kMostMatrixClasses = 1000;

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

void add(Json& json, const RetrievalScores& scores) {
  json["precision"] = scores.precision;
  json["recall"] = scores.recall;
  json["f1"] = scores.f1;
}

void add(Json& json, const ErrorScores& scores) {
  json["targets"] = scores.targets;
  json["mse"] = or_null(scores.mse);
  json["mae"] = or_null(scores.mae);
  json["r2"] = or_null(scores.r2);
}

void add_confusion(Json& json, const Classification& scores) {
  const std::size_t classes = scores.classes.size();
  if (scores.confusion.empty()) return;
  if (classes > kMostMatrixClasses) {
    Json& cells = json["confusion_cells"];
    for (const ConfusionCell& cell : scores.confusion) cells.push_back({cell.label, cell.predicted, cell.count});
    return;
  }
  std::vector matrix(classes, std::vector<std::int64_t>(classes));
  for (const ConfusionCell& cell : scores.confusion) matrix[cell.label][cell.predicted] = cell.count;
  json["confusion_matrix"] = matrix;
}

void add(Json& json, const Classification& scores) {
  json["accuracy"] = scores.accuracy;
  for (const auto& [k, accuracy] : scores.top_k_accuracy) json["top_k_accuracy"][std::to_string(k)] = accuracy;
  if (scores.perplexity) json["perplexity"] = *scores.perplexity;
  if (scores.mean_iou) json["mean_iou"] = *scores.mean_iou;
  json["roc_auc"] = or_null(scores.roc_auc);
  json["roc_auc_is_exact"] = scores.roc_auc_is_exact;
  add(json["macro"], scores.macro);
  add(json["weighted"], scores.weighted);
  Json& classes = json["classes"];
  for (const ClassScores& each : scores.classes) {
    Json& entry = classes.emplace_back();
    entry["name"] = each.name;
    entry["support"] = each.support;
    entry["predicted"] = each.predicted;
    add(entry, each);
    entry["roc_auc"] = or_null(each.roc_auc);
  }
  add_confusion(json, scores);
}

void add(Json& json, const LossScores& scores) {
  json["targets"] = scores.targets;
  json["loss_type"] = scores.type;
  json["loss"] = or_null(scores.loss);
  if (scores.classification) add(json, *scores.classification);
  if (!scores.regression) return;
  add(json, *scores.regression);
  Json& outputs = json["outputs"];
  for (const ErrorScores& each : scores.regression->outputs) add(outputs.emplace_back(), each);
}

}  // namespace

std::string to_json(const Evaluation& evaluation) {
  Json json;
  json["weights"] = evaluation.weights;
  if (evaluation.iteration > 0) json["iteration"] = evaluation.iteration;
  json["data"] = evaluation.files;
  json["samples"] = evaluation.samples;
  for (const LossScores& scores : evaluation.losses)
    add(evaluation.losses.size() == 1 ? json : json["losses"][scores.name], scores);
  json["loss"] = or_null(evaluation.loss);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tutti
