#pragma once

#include <CLI/CLI.hpp>

#include "trainer/cli/common_flags.h"
#include "trainer/cli/inference.h"

// Only main.cpp includes this, since CLI11 is slow to compile.
namespace tutti {

// The flags of `tutti evaluate` and `tutti predict`.
class InferenceFlags {
 public:
  explicit InferenceFlags(CLI::App& app)
      : evaluate_(*app.add_subcommand("evaluate", "Score a trained model on labelled data")),
        predict_(*app.add_subcommand("predict", "Write a trained model's outputs to a file")) {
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
    predict_.add_option("--out", prediction_.out, "The HDF5 or netCDF-4 file to write, or FILE.csv")
        ->type_name("FILE")
        ->required();
    CLI::Option* probabilities =
        predict_.add_flag("--probabilities", prediction_.probabilities, "Write probabilities instead of logits");
    predict_.add_option("--keep", prediction_.kept, "Copy this field or dataset along, such as an id")
        ->type_name("FIELD")
        ->allow_extra_args(false);
    CLI::Option* layer =
        predict_.add_option("--layer", prediction_.layers, "Write this layer's or module's output instead")
            ->type_name("NAME")
            ->allow_extra_args(false)
            ->excludes(probabilities);
    predict_.add_option("--rollout", prediction_.rollout, "Run a forecast N times, each from the one before")
        ->type_name("N")
        ->check(CLI::Range(std::int64_t{1}, std::int64_t{1'000'000}).description(""))
        ->excludes(layer);
    predict_.add_option("--overlap", prediction_.overlap, "The share by which tiles of patches overlap (default: 0.5)")
        ->check(number_within(0, 0.9));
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
    add_set_option(command, overrides_, "Change a key of the run file, as in data.input.dataset=images");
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
