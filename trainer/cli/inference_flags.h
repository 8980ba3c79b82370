#pragma once

#include <CLI/CLI.hpp>

#include "trainer/cli/inference.h"

// Only main.cpp includes this, since CLI11 is slow to compile.
namespace tutti {

// The flags of `tutti evaluate` and `tutti predict`.
class InferenceFlags {
 public:
  explicit InferenceFlags(CLI::App& app)
      : evaluate_(*app.add_subcommand("evaluate", "Score a trained model on labelled data")),
        predict_(*app.add_subcommand("predict", "Write a trained model's outputs to an HDF5 file")) {
    add_run(evaluate_);
    CLI::Option* data = add_files(evaluate_, "--data", evaluation_.data, "The samples; by default, data.validation");
    add_files(evaluate_, "--targets", evaluation_.targets, "The targets, if they are in other files")->needs(data);
    evaluate_.add_option("--top-k", evaluation_.top_k, "Report top-k accuracy for these k; by default 2,3,5")
        ->type_name("K,K")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(std::int64_t{1}, kLargestCount).description(""));
    evaluate_.add_flag("--no-roc-auc", skips_auc_, "Leave out ROC AUC, which may take a second pass");
    evaluate_.add_flag("--json", as_json_, "Print JSON instead of tables");

    add_run(predict_);
    add_files(predict_, "--data", prediction_.data, "The samples, which need no labels; NAME=FILES for one field")
        ->required();
    predict_.add_option("--out", prediction_.out, "The HDF5 file to write")->type_name("FILE")->required();
    predict_.add_flag("--probabilities", prediction_.probabilities, "Write probabilities instead of logits");
    predict_.add_flag("--overwrite", prediction_.overwrite, "Replace that file if it exists");
  }

  [[nodiscard]] bool parsed() const { return evaluate_.parsed() || predict_.parsed(); }

  [[nodiscard]] std::function<void()> command(Communicator& communicator) const {
    const RunChoice choice{folder_, checkpoint_, overrides_};
    if (predict_.parsed()) return [=, options = prediction_, &communicator] { predict(communicator, choice, options); };
    EvaluationOptions options = evaluation_;
    options.roc_auc = !skips_auc_;
    return [=, as_json = as_json_, &communicator] { evaluate(communicator, choice, options, as_json); };
  }

 private:
  static CLI::Option* add_files(CLI::App& command, const char* flag, std::vector<std::string>& files,
                                const char* help) {
    return command.add_option(flag, files, help)->type_name("FILES");
  }

  void add_run(CLI::App& command) {
    command.add_option("output_dir", folder_, "The run's output folder")->required();
    command.add_option("--checkpoint", checkpoint_, "Take the weights from a checkpoint")
        ->type_name("best|latest|FILE");
    command.add_option("--set", overrides_, "Change a key of the run file, as in data.input.dataset=images")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  CLI::App& evaluate_;
  CLI::App& predict_;
  std::string folder_;
  std::string checkpoint_;
  std::vector<std::string> overrides_;
  EvaluationOptions evaluation_;
  PredictionOptions prediction_;
  bool skips_auc_ = false;
  bool as_json_ = false;
};

}  // namespace tutti
