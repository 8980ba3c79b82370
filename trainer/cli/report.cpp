#include "io/checkpoint/run_files.h"
#include "io/files/file.h"
#include "io/files/lookup.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/report/page.h"
#include "trainer/diagnostics/report/scores.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

fs::path destination_of(const ReportArguments& arguments) {
  const fs::path usual = arguments.outputs.size() == 1 ? report_file(arguments.outputs[0]) : "comparison.html";
  const fs::path path = arguments.out.empty() ? usual : fs::path(arguments.out);
  if (path.extension() != ".html" && path.extension() != ".htm")
    reject("--out '{}' must end in .html", io::printable(path.string()));
  if (std::error_code absent; fs::is_directory(path, absent))
    reject("'{}' is a folder. Name a file with --out", io::printable(path.string()));
  if (io::is_there(path) && !is_report(path)) {
    reject("'{}' exists, and is no report of Tutti's. Name another file with --out", io::printable(path.string()));
  }
  return path;
}

io::OutputFile create(const io::PendingFile& pending, const fs::path& destination) {
  try {
    return io::OutputFile(pending.path());
  } catch (const InputError&) {
    reject("cannot create '{}'. With --out, name a file in a folder that exists and that you can write to",
           io::printable(destination.string()));
  }
}

Page page_of_run(ReportedRun run, bool evaluates) {
  PageContent content{std::move(run), {}, {}};
  try {
    if (evaluates) content.scores = score_for_report(content.run.output);
  } catch (const std::exception& error) {
    content.why_not_evaluated = error.what();
    fmt::print("note: the validation set was not scored: {}\n", io::printable(error.what()));
  }
  return make_page(content);
}

void write_page(const ReportArguments& arguments) {
  const fs::path destination = destination_of(arguments);
  std::vector<ReportedRun> runs(arguments.outputs.begin(), arguments.outputs.end());

  io::PendingFile pending(destination);
  const io::RemoveOnSignal remover(pending.path());
  io::OutputFile file = create(pending, destination);
  const Page page = runs.size() == 1 ? page_of_run(std::move(runs[0]), arguments.evaluates) : make_comparison(runs);
  file.write(page.html);
  file.flush();
  pending.commit(is_report(destination));
  for (const std::string& note : page.notes) fmt::print("note: {}\n", io::printable(note));
  for (const LearningFinding& finding : page.findings) {
    fmt::print("finding: {}. {}\n", io::printable(finding.title), io::printable(finding.evidence));
  }
  fmt::print("wrote '{}' ({})\n", io::printable(destination.string()), format_bytes(page.html.size()));
}

}  // namespace

void write_report(Communicator& communicator, const ReportArguments& arguments) {
  on_first_rank(communicator, [&] { write_page(arguments); });
}

}  // namespace tutti
