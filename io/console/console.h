#pragma once

#include <string_view>

#include "io/console/line.h"

namespace tutti {

// Whether a person is watching this process's output on a terminal.
bool output_reaches_terminal();

// "tutti: warning: TEXT" on standard error. The text may hold any name, so what would not show as itself is escaped.
void print_problem(std::string_view kind, std::string_view text);

// One rank's standard output. With a progress bar on the screen, every rank erases it before it prints a line.
class Console {
 public:
  explicit Console(bool has_bar) : has_bar_(has_bar) {}
  ~Console() { show_bar({}); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  [[nodiscard]] bool has_bar() const { return has_bar_; }

  // Escapes control characters, except line ends.
  void print(std::string_view line) const;

  // An empty line takes the bar away.
  void show_bar(const Line& bar);

 private:
  bool has_bar_;
  Line bar_;
};

}  // namespace tutti
