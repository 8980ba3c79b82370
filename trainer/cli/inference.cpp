#include "trainer/cli/inference.h"

#include "io/console/console.h"
#include "io/files/unicode.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/comm/same_job.h"
#include "runtime/comm/watch.h"

namespace tutti {
namespace {

// On rank 0's terminal.
class ProgressBar {
 public:
  explicit ProgressBar(bool wanted) : console_(wanted && output_reaches_terminal()) {}

  void show(double fraction) {
    constexpr double kSecondsBetweenBars = 0.2;
    if (fraction == 1) return console_.show_bar({});
    if (!console_.has_bar() || since_shown_.seconds() < kSecondsBetweenBars) return;
    since_shown_.lap();
    console_.show_bar(Line().add_bar(fraction));
  }

 private:
  Console console_;
  Stopwatch since_shown_;
};

SavedRun start_job(Communicator& communicator, const RunChoice& choice, const std::string& flags) {
  require_same_build(communicator);
  require_same(communicator, join(choice.overrides, "\n") + "\n" + flags, "the command line");
  SavedRun run = open_run(choice, communicator);
  set_collective_timeout(run.spec.device.gpu.timeout_seconds);
  return run;
}

// Standard output is left to the results.
void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) print_problem("note", note);
}

}  // namespace

void evaluate(Communicator& communicator, const RunChoice& choice, EvaluationOptions options, bool as_json) {
  const SavedRun run =
      start_job(communicator, choice, fmt::format("evaluate {} {}", options.data.empty(), options.roc_auc));
  ProgressBar bar(communicator.place().rank == 0 && !as_json);
  options.on_progress = [&](double fraction) { bar.show(fraction); };
  const Evaluation evaluation = evaluate_run(run, options, communicator);
  on_first_rank(communicator, [&] {
    print_notes(evaluation.notes);
    fmt::print("{}", as_json ? to_json(evaluation) : to_table(evaluation));
    if (std::fflush(stdout) != 0) fail("cannot write the figures: {}", last_system_error());
  });
}

void predict(Communicator& communicator, const RunChoice& choice, PredictionOptions options) {
  SavedRun run = start_job(communicator, choice,
                           fmt::format("predict {} {} {} {}", options.probabilities, join(options.layers),
                                       options.rollout, options.overlap.value_or(-1)));
  on_first_rank(communicator, [&] { run.require_unrelated(options.out); });
  ProgressBar bar(communicator.place().rank == 0);
  options.on_progress = [&](double fraction) { bar.show(fraction); };
  const PredictionReport report = predict_run(std::move(run), options, communicator);
  on_first_rank(communicator, [&] {
    print_notes(report.notes);
    fmt::print("wrote {} to '{}'; samples/sec: {:.1f}\n", io::printable(join(report.datasets)),
               io::printable(options.out), static_cast<double>(report.samples) / report.seconds);
  });
}

}  // namespace tutti
