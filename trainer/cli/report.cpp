#include "io/checkpoint/run_files.h"
#include "io/files/file.h"
#include "io/files/folder_lock.h"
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
  const fs::path path = arguments.out.empty() ? report_file(arguments.output) : fs::path(arguments.out);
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

void add_evaluation(PageContent& content) {
  try {
    const Evaluation evaluation = score_for_report(content.output);
    content.evaluation = to_json(evaluation);
    content.available_samples = evaluation.available_samples;
  } catch (const std::exception& error) {
    content.why_not_evaluated = error.what();
    fmt::print("note: the validation set was not scored: {}\n", io::printable(error.what()));
  }
}

void write_page(const ReportArguments& arguments) {
  const fs::path destination = destination_of(arguments);
  PageContent content;
  content.output = arguments.output;
  // First, so that a job which ends meanwhile does not seem to have died.
  content.is_running = io::FolderLock::is_held(content.output);
  content.history = read_history(content.output);

  io::PendingFile pending(destination);
  const io::RemoveOnSignal remover(pending.path());
  io::OutputFile file = create(pending, destination);
  if (arguments.evaluates) add_evaluation(content);
  const Page page = make_page(content);
  file.write(page.html);
  file.flush();
  pending.commit(is_report(destination));
  for (const std::string& note : page.notes) fmt::print("note: {}\n", io::printable(note));
  fmt::print("wrote '{}' ({})\n", io::printable(destination.string()), format_bytes(page.html.size()));
}

}  // namespace

void write_report(Communicator& communicator, const ReportArguments& arguments) {
  on_first_rank(communicator, [&] { write_page(arguments); });
}

}  // namespace tutti
