#include "io/files/unicode.h"
#include "runtime/base/text.h"
#include "trainer/infer/evaluation.h"

namespace tutti {
namespace {

// What still reads well on a screen.
constexpr std::size_t kMostRows = 100;
constexpr std::size_t kExcerptRows = 20;
constexpr std::size_t kMostMatrixClasses = 20;

using Rows = std::vector<std::vector<std::string>>;

std::size_t characters(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; });
}

// After an empty line. Numbers are set flush right.
std::string aligned(const Rows& rows, std::size_t text_columns = 1) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  std::string text = "\n";
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - characters(row[i]), ' ');
      text += (i == 0 ? "" : "  ") + (i < text_columns ? row[i] + padding : padding + row[i]);
    }
    text += '\n';
  }
  return text;
}

std::string fixed(std::optional<double> value) { return value ? fmt::format("{:.4f}", *value) : "-"; }
std::string general(std::optional<double> value) { return value ? fmt::format("{:.6g}", *value) : "-"; }

void add_headlines(Rows& rows, const Classification& scores) {
  rows.push_back({"accuracy", fixed(scores.accuracy)});
  for (const auto& [k, accuracy] : scores.top_k_accuracy) {
    rows.push_back({fmt::format("top-{} accuracy", k), fixed(accuracy)});
  }
  if (scores.perplexity) rows.push_back({"perplexity", general(scores.perplexity)});
  if (scores.mean_iou) rows.push_back({"mean IoU", fixed(scores.mean_iou)});
  if (scores.roc_auc) rows.push_back({scores.roc_auc_is_exact ? "ROC AUC" : "ROC AUC, about", fixed(scores.roc_auc)});
}

std::string class_table(const Classification& scores) {
  std::vector<ClassScores> shown = scores.classes;
  const bool is_excerpt = shown.size() > kMostRows;
  if (is_excerpt) {
    std::ranges::stable_sort(shown, std::greater{}, &ClassScores::support);
    shown.resize(kExcerptRows);
  }
  Rows rows{{scores.is_multilabel ? "label" : "class", "precision", "recall", "F1", "ROC AUC", "support"}};
  const auto add = [&](const std::string& name, const RetrievalScores& each) -> auto& {
    return rows.emplace_back(
        std::vector{io::printable(name), fixed(each.precision), fixed(each.recall), fixed(each.f1)});
  };
  for (const ClassScores& each : shown) {
    std::vector<std::string>& row = add(each.name, each);
    row.insert(row.end(), {fixed(each.roc_auc), format_count(each.support)});
  }
  add("macro average", scores.macro);
  add("weighted average", scores.weighted);
  if (!is_excerpt) return aligned(rows);
  return aligned(rows) + fmt::format("These are the {} most frequent of {}. --json gives all\n", shown.size(),
                                     format_count(std::ssize(scores.classes)));
}

std::string confusion_table(const Classification& scores) {
  const std::size_t classes = scores.classes.size();
  const auto name = [&](std::size_t index) { return io::printable(scores.classes[index].name); };
  if (classes > kMostMatrixClasses) {
    Rows rows{{"most confused: true", "predicted", "count"}};
    for (const ConfusionCell& cell : most_confused(scores, kExcerptRows)) {
      rows.push_back({name(cell.label), name(cell.predicted), format_count(cell.count)});
    }
    return rows.size() > 1 ? aligned(rows, 2) : "";
  }
  Rows rows(classes + 1, std::vector<std::string>(classes + 1, "0"));
  rows[0][0] = "true \\ predicted";
  for (std::size_t c = 0; c < classes; ++c) rows[0][c + 1] = rows[c + 1][0] = name(c);
  for (const ConfusionCell& cell : scores.confusion)
    rows[cell.label + 1][cell.predicted + 1] = format_count(cell.count);
  return aligned(rows);
}

std::string output_table(const Regression& scores) {
  const std::size_t outputs = scores.outputs.size();
  if (outputs > kMostRows) return fmt::format("\n--json gives the figures of each of the {} outputs\n", outputs);
  Rows rows{{"output", "MSE", "MAE", "R2", "targets"}};
  for (const ErrorScores& each : scores.outputs) {
    rows.push_back({std::to_string(rows.size() - 1), general(each.mse), general(each.mae), fixed(each.r2),
                    format_count(each.targets)});
  }
  return outputs > 1 ? aligned(rows) : "";
}

std::string tables_of(const LossScores& loss, std::int64_t samples, Rows headlines) {
  if (loss.targets != samples) headlines.push_back({"targets", format_count(loss.targets)});
  headlines.push_back({fmt::format("loss ({})", loss.type), general(loss.loss)});
  std::string details;
  if (const std::optional<Classification>& scores = loss.classification) {
    add_headlines(headlines, *scores);
    details = class_table(*scores) + (scores->confusion.empty() ? "" : confusion_table(*scores));
  }
  if (const std::optional<Regression>& scores = loss.regression) {
    headlines.insert(headlines.end(),
                     {{"MSE", general(scores->mse)}, {"MAE", general(scores->mae)}, {"R2", fixed(scores->r2)}});
    details = output_table(*scores);
  }
  return aligned(headlines) + details;
}

}  // namespace

std::string to_table(const Evaluation& evaluation) {
  std::string text = fmt::format("weights: {}\ndata: {}\n", io::printable(evaluation.weights),
                                 io::printable(first_few(evaluation.files)));
  Rows headlines{{"samples", format_count(evaluation.samples)}};
  const LossScores& first = evaluation.losses.front();
  if (evaluation.losses.size() == 1 && evaluation.loss == first.loss)
    return text + tables_of(first, evaluation.samples, headlines);
  headlines.push_back({"loss", general(evaluation.loss)});
  text += aligned(headlines);
  for (const LossScores& loss : evaluation.losses)
    text += fmt::format("\n== {} ==\n{}", loss.name, tables_of(loss, evaluation.samples, {}));
  return text;
}

}  // namespace tutti
