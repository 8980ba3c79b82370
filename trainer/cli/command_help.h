#pragma once

#include <string>
#include <vector>

namespace tutti {

struct ArgumentHelp {
  std::vector<std::string> flags;    // such as "-h" and "--help"; none for a positional argument
  std::string value;                 // such as "FILE"; empty for a flag that takes none
  std::vector<std::string> choices;  // the only values, if they are few
  std::string description;
  bool required = false;
  bool repeats = false;
  bool may_be_path = false;
};

// The command line as the parser knows it. Completion and the manual page are made from this, so they keep in step.
struct CommandHelp {
  std::vector<std::string> names;  // the main one, then its aliases
  std::string description;
  std::string footer;
  std::vector<ArgumentHelp> arguments;
  std::vector<CommandHelp> commands;
};

// What may stand in place of the last word: a line "CANDIDATE\tDESCRIPTION" each, and ":files" if a path may.
std::string completions(const CommandHelp& program, const std::vector<std::string>& words);

// In roff, for section 1.
std::string manual_page(const CommandHelp& program);

}  // namespace tutti
