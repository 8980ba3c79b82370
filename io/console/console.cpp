#include "io/console/console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>

#include "io/files/unicode.h"
#include "io/formats/yaml/lookalikes.h"

namespace tutti {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

// One write for all the pieces, so that the ranks' lines do not mix.
void write_out(std::initializer_list<std::string_view> pieces) {
  for (const std::string_view piece : pieces) std::fwrite(piece.data(), 1, piece.size(), stdout);
  std::fflush(stdout);
}

// mpirun gives each rank a pseudo-terminal even when its own output goes to a file, so only its own output can tell.
// A parent that shares the rank's output is a wrapper, and knows no more than the rank.
bool mpirun_has_terminal() {
  std::error_code hidden;
  const std::string output = std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", getppid()), hidden);
  const bool is_terminal = output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
  return is_terminal && output != std::filesystem::read_symlink("/proc/self/fd/1", hidden);
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    result += io::printable(text.substr(0, end)) + "\n";
  }
  return result + io::printable(text);
}

}  // namespace

bool output_reaches_terminal() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return false;
  return std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr || mpirun_has_terminal();
}

void print_problem(std::string_view kind, std::string_view text) {
  std::fputs(fmt::format("tutti: {}: {}\n", kind, revealed(text)).c_str(), stderr);
}

void Console::print(std::string_view line) const {
  // A step's lines are plain, and must not allocate.
  const bool is_plain = std::ranges::all_of(line, [](char c) { return c >= ' ' && c <= '~'; });
  write_out({has_bar_ ? kEraseLine : "", is_plain ? line : std::string_view(printable_lines(line)), "\n", bar_.view()});
}

void Console::show_bar(const Line& bar) {
  if (bar.view().empty() && bar_.view().empty()) return;
  bar_ = bar;
  write_out({kEraseLine, bar_.view()});
}

}  // namespace tutti
