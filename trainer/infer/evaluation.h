#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/infer/saved_run.h"

// Each figure is scikit-learn's of the same name. docs/inference.md defines them.
namespace tutti {

class DataPass;
struct HeadBatch;

// NOLINTBEGIN(readability-redundant-member-init): lets an initialiser leave them out
struct EvaluationOptions {
  std::vector<std::string> data{};     // files, globs or lists; none for the run's validation set
  std::vector<std::string> targets{};  // if they are not in the same files
  std::vector<std::int64_t> top_k{2, 3, 5};
  bool roc_auc = true;                         // may take a second pass over the data
  std::optional<std::int64_t> most_samples{};  // spread evenly over the files; a validation fraction is taken whole
  std::function<void(double)> on_progress = [](double /*fraction_of_a_pass*/) {};
  // Sees each of this rank's batches once, as DataPass::Visit does.
  std::function<void(const DataPass&, std::span<const HeadBatch>, std::int64_t tile)> on_batch{};
};
// NOLINTEND(readability-redundant-member-init)

struct RetrievalScores {
  double precision = 0;
  double recall = 0;
  double f1 = 0;
};

struct ClassScores : RetrievalScores {
  std::string name;  // its name, or else its number as the files have it
  std::int64_t support = 0;
  std::int64_t predicted = 0;
  std::optional<double> roc_auc;
};

struct ConfusionCell {
  std::int64_t label = 0;
  std::int64_t predicted = 0;
  std::int64_t count = 0;
};

struct Classification {
  bool is_multilabel = false;  // each of `classes` is a yes or no of its own
  double accuracy = 0;
  std::vector<std::pair<std::int64_t, double>> top_k_accuracy;
  std::optional<double> perplexity;
  std::optional<double> mean_iou;
  std::optional<double> roc_auc;
  bool roc_auc_is_exact = true;
  RetrievalScores macro, weighted;
  std::vector<ClassScores> classes;
  std::vector<ConfusionCell> confusion;  // those above 0, in order. None if multilabel, or if there are millions
};

// In the units of the files.
struct ErrorScores {
  std::int64_t targets = 0;
  std::optional<double> mse, mae, r2;
};

struct Regression : ErrorScores {
  std::vector<ErrorScores> outputs;
};

struct LossScores {
  std::string name;
  std::string type;
  std::int64_t targets = 0;    // those that count: not ignored, missing or padding
  std::optional<double> loss;  // without its weight
  std::optional<Classification> classification;
  std::optional<Regression> regression;
};

struct Evaluation {
  std::string weights;             // the file
  std::int64_t iteration = 0;      // of a checkpoint; 0 for the final weights
  std::vector<std::string> files;  // that hold the samples and the targets
  std::int64_t samples = 0;
  std::int64_t available_samples = 0;  // more only under most_samples
  std::optional<double> loss;          // as validation reports it
  std::vector<LossScores> losses;
  std::vector<std::string> notes;
};

// Collective, and rank 0 gets the result. Opens the run's device, and prints nothing. Throws a JobError, as when the
// run has no validation set or its files are gone.
Evaluation evaluate_run(const SavedRun& run, const EvaluationOptions& options, Communicator& communicator);

// The largest cells off the diagonal, largest first.
std::vector<ConfusionCell> most_confused(const Classification& classification, std::size_t count);

std::string to_table(const Evaluation& evaluation);
std::string to_json(const Evaluation& evaluation);

}  // namespace tutti
