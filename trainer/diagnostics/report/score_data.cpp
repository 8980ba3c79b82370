#include "trainer/diagnostics/report/score_data.h"

#include "runtime/base/text.h"

namespace tutti::page {
namespace {

constexpr std::size_t kMostClassRows = 50;
constexpr std::size_t kMostClassesShownWhole = 1000;
constexpr std::size_t kConfusedClasses = 24;
constexpr std::size_t kMostCells = 20'000;

struct Cell {
  std::size_t label, predicted;
  std::int64_t count;
};

// Of the confusion matrix, which comes whole or as a list: those above 0, the largest first.
std::vector<Cell> cells_of(Json& scores) {
  std::vector<Cell> cells;
  for (const Json& cell : scores["confusion_cells"]) cells.push_back({cell[0], cell[1], cell[2]});
  const Json& matrix = scores["confusion_matrix"];
  for (std::size_t label = 0; label < matrix.size(); ++label) {
    for (std::size_t predicted = 0; predicted < matrix.size(); ++predicted) {
      if (const std::int64_t count = matrix[label][predicted]; count > 0) cells.push_back({label, predicted, count});
    }
  }
  std::ranges::stable_sort(cells, std::greater(), &Cell::count);
  return cells;
}

// Of all classes, or else of the most confused. If there are too many cells, the smallest mistakes are left out.
Json matrix_of(const Json& classes, std::vector<Cell> cells) {
  std::map<std::size_t, std::size_t> places;
  if (classes.size() <= kMostClassesShownWhole) {
    for (std::size_t index = 0; index < classes.size(); ++index) places[index] = 0;
  } else {
    for (const auto& [label, predicted, count] : cells) {
      if (label != predicted && places.size() < kConfusedClasses) places.insert({{label, 0}, {predicted, 0}});
    }
  }
  std::erase_if(cells,
                [&](const Cell& cell) { return !places.contains(cell.label) || !places.contains(cell.predicted); });
  if (cells.empty()) return nullptr;
  Json matrix{{"is_partial", cells.size() > kMostCells}};
  for (auto& [index, place] : places) {
    place = matrix["classes"].size();
    matrix["classes"].push_back(fields_of(classes[index], {"name"}, {"support"}));
  }
  std::ranges::stable_partition(cells, [](const Cell& cell) { return cell.label == cell.predicted; });
  cells.resize(std::min(cells.size(), kMostCells));
  for (const auto& [label, predicted, count] : cells)
    matrix["cells"].push_back({places[label], places[predicted], count});
  return matrix;
}

// What a page has room for of one loss's scores, with any number of classes.
Json digest(Json& scores) {
  Json shown = fields_of(scores, {}, {"loss", "accuracy", "mse", "mae", "r2"});
  Json& classes = scores["classes"];
  if (classes.is_null()) return shown;
  for (Json& each : classes) each["name"] = shortened(each["name"]);
  const std::vector<Cell> cells = cells_of(scores);
  shown["macro_f1"] = scores["macro"]["f1"];
  shown["class_count"] = classes.size();
  shown["matrix"] = matrix_of(classes, cells);
  shown["weakest"] = shown["confused"] = Json::array();
  for (const auto& [label, predicted, count] : cells) {
    if (label == predicted || shown["confused"].size() == kMostClassRows) continue;
    shown["confused"].push_back({{"label", classes[label]["name"]},
                                 {"prediction", classes[predicted]["name"]},
                                 {"count", count},
                                 {"support", classes[label]["support"]}});
  }
  std::ranges::stable_sort(classes.get_ref<Json::array_t&>(), {}, [](const Json& each) {
    return std::pair<double, double>(each["f1"], -each["support"].get<double>());
  });
  for (const Json& each : classes) {
    if (each["support"] > 0 && shown["weakest"].size() < kMostClassRows) shown["weakest"].push_back(each);
  }
  return shown;
}

std::vector<std::string> class_names(const LossScores& loss) {
  if (!loss.classification) return {};
  if (loss.classification->is_multilabel) return {"no", "yes"};
  std::vector<std::string> names;
  for (const ClassScores& each : loss.classification->classes) names.push_back(each.name);
  return names;
}

}  // namespace

Json scores_of(const ReportScores& scores) {
  Json evaluation = Json::parse(to_json(scores.evaluation));
  Json shown = digest(evaluation);
  shown.update(fields_of(evaluation, {}, {"iteration", "samples"}));
  shown["available_samples"] = scores.evaluation.available_samples;
  shown["data"] = shortened(first_few(evaluation["data"]), kLongestText);
  shown["why_no_outputs"] = shortened(scores.why_no_outputs, kLongestText);
  shown["losses"] = Json::object();
  const std::vector<LossScores>& losses = scores.evaluation.losses;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const std::string& name = losses[index].name;
    Json& own = losses.size() == 1 ? shown : shown["losses"][name] = digest(evaluation["losses"][name]);
    if (index < scores.outputs.size()) own.update(facts_of(scores.outputs[index], class_names(losses[index])));
    if (!scores.targets_are_guessed) continue;
    own["guess"] = {{"output", shortened(name)}, {"field", shortened(scores.outputs[index].target)}};
    own.erase("loss");
    shown.erase("loss");
  }
  return shown;
}

}  // namespace tutti::page
