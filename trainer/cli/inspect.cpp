#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <memory>

#include "io/files/unicode.h"
#include "io/inspect/report.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/cli/commands.h"

namespace tutti {
namespace {

constexpr rlim_t kCpuSeconds = 20;
constexpr unsigned kWallSeconds = 120;

// Comes before the child's text.
enum class Verdict : char { report = 'r', bad_input = 'b', failure = 'f' };

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void report_and_exit(const std::string& path, std::FILE* pipe) {
  const rlimit cpu{kCpuSeconds, kCpuSeconds};
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CPU, &cpu);
  setrlimit(RLIMIT_CORE, &no_core);
  alarm(kWallSeconds);
  // Neither MPI's handlers nor glibc should add words of their own to the parent's message.
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGALRM}) std::signal(number, SIG_DFL);
  std::freopen("/dev/null", "w", stderr);
  const auto send = [&](Verdict verdict, const std::string& text) {
    std::fputc(static_cast<char>(verdict), pipe);
    std::fwrite(text.data(), 1, text.size(), pipe);
  };
  try {
    send(Verdict::report, io::inspection_report(path));
  } catch (const InputError& error) {
    send(Verdict::bad_input, io::printable(error.what()));
  } catch (const std::exception& error) {
    send(Verdict::failure, io::printable(error.what()));
  }
  _exit(std::fflush(pipe));
}

// HDF5 trusts a file's structure, and a damaged one can crash it or send it in circles. So a child process reads it.
std::string report_from_child(const std::string& path) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail("cannot create a pipe: {}", last_system_error());
  const Stream reading(fdopen(ends[0], "r"), std::fclose);
  Stream writing(fdopen(ends[1], "w"), std::fclose);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the child's status would be lost
  const pid_t child = reading && writing ? fork() : -1;
  if (child < 0) fail("cannot start a process: {}", last_system_error());
  if (child == 0) report_and_exit(path, writing.get());
  writing.reset();

  std::string text;
  for (int c = std::fgetc(reading.get()); c != EOF; c = std::fgetc(reading.get())) text += static_cast<char>(c);
  int status = 0;
  if (waitpid(child, &status, 0) != child || status != 0 || text.empty()) {
    const bool is_stuck = WIFSIGNALED(status) && (WTERMSIG(status) == SIGALRM || WTERMSIG(status) == SIGKILL);
    reject("'{}' seems to be damaged: the HDF5 library {} while it read the file's structure. Copy it again",
           io::printable(path), is_stuck ? "ran out of time or memory" : "crashed");
  }
  const auto verdict = static_cast<Verdict>(text[0]);
  text.erase(0, 1);
  if (verdict == Verdict::bad_input) throw InputError(text);
  if (verdict == Verdict::failure) fail("cannot inspect '{}': {}", io::printable(path), text);
  return text;
}

}  // namespace

void inspect(Communicator& communicator, const std::string& path) {
  on_first_rank(communicator, [&] { fmt::print("{}", report_from_child(path)); });
}

}  // namespace tutti
