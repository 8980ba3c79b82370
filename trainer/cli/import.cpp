#include "trainer/cli/import.h"

#include <cstdio>

#include "io/console/console.h"
#include "io/files/unicode.h"
#include "io/import/import.h"
#include "io/inspect/report.h"
#include "runtime/base/error.h"
#include "runtime/base/stopwatch.h"

namespace tutti {
namespace {

constexpr double kSecondsBetweenBars = 0.1;
constexpr std::size_t kLongestStage = 30;  // so that the bar fits on one line

// A bar on a terminal, and notes on standard error.
class ImportDisplay : public io::ImportListener {
 public:
  void on_progress(std::string_view stage, double fraction) override {
    if (!console_.has_bar()) return;
    if (stage != stage_) {
      stage_ = stage;
      since_start_.lap();
    } else if (since_shown_.seconds() < kSecondsBetweenBars) {
      return;
    }
    since_shown_.lap();
    Line line;
    line.add_bar(fraction).add("; {:.{}}", stage, kLongestStage);
    if (fraction > 0 && since_start_.seconds() > 1) {
      const auto left = static_cast<std::int64_t>(since_start_.seconds() * (1 - fraction) / fraction);
      line.add("; time left: {}:{:02}", left / 60, left % 60);
    }
    console_.show_bar(line);
  }

  void on_note(const std::string& text) override {
    console_.show_bar({});
    print_problem("note", text);
  }

 private:
  Console console_{output_reaches_terminal()};
  std::string stage_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

// Gives the lines of the report.
std::vector<std::string> run_importer(const ImportArguments& arguments) {
  ImportDisplay display;
  const auto convert = [&](const auto& request, const std::vector<std::string>& inputs) {
    io::Import import(arguments.format, arguments.options, inputs, display);
    io::convert(import, request);
    return import.finish();
  };
  try {
    if (arguments.format == "csv") return convert(arguments.csv, {arguments.csv.path});
    if (arguments.format == "numpy") return convert(arguments.numpy, arguments.numpy.paths);
    if (arguments.format == "images") return convert(arguments.images, {arguments.images.folder});
    if (arguments.format == "text") return convert(arguments.text, arguments.text.paths);
    if (arguments.format == "documents") return convert(arguments.documents, {arguments.documents.path});
    if (arguments.format == "idx") return convert(arguments.idx, {arguments.idx.images, arguments.idx.labels});
  } catch (const InputError& error) {
    throw InputError(io::printable(error.what()));  // it may hold the name of any file
  }
  reject("name a format: csv, numpy, images, text, documents or idx. See tutti import --help");
}

}  // namespace

void import_data(Communicator& communicator, const ImportArguments& arguments) {
  on_first_rank(communicator, [&] {
    for (const std::string& line : run_importer(arguments)) fmt::print("{}\n", io::printable(line));
    const std::string& output = arguments.options.output;
    if (!arguments.options.like.empty()) {
      const io::Precedent written(output, arguments.format);
      if (!written.has("labels") && !written.has("targets") && !written.has("next")) {
        fmt::print("\nit has no labels or targets, so it is for: tutti predict RUN --data {}\n", io::printable(output));
        return;
      }
      fmt::print("\n# Under data:, beside {}\n{}", io::printable(arguments.options.like), io::validation_key(output));
      return;
    }
    if (arguments.format != "idx" && arguments.format != "numpy") {
      fmt::print("import validation and test data with --like {}, so that they agree with it\n", io::printable(output));
    }
    fmt::print("\n{}", io::suggested_data_section(output));
  });
}

}  // namespace tutti
