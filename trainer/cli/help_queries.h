#pragma once

// CLI11 is slow to compile, so this is a header, and only main.cpp includes it.
#include <CLI/CLI.hpp>
#include <string_view>

#include "runtime/base/text.h"

// Completion and the manual page. Both are made from the parser, so they keep in step with it.
namespace tutti::help {

inline bool takes_value(const CLI::Option& option) { return option.get_items_expected_max() > 0; }

// Its only values, if they are few. A type is such as "FILE", "point|comma" or "TEXT:{auto,cpu}".
inline std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  if (const std::size_t set = type.find(":{"); set != std::string::npos) {
    return CLI::detail::split(type.substr(set + 2, type.find('}') - set - 2), ',');
  }
  return type.find('|') == std::string::npos ? std::vector<std::string>() : CLI::detail::split(type, '|');
}

inline bool may_be_path(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  return choices_of(option).empty() && (type.starts_with("FILE") || type.starts_with("TEXT"));
}

// What may stand in place of the last word: a line "CANDIDATE\tDESCRIPTION" each, and ":files" if a path may.
inline std::string completions(const CLI::App& program, const std::vector<std::string>& words) {
  const CLI::App* command = &program;
  const CLI::Option* awaiting_value = nullptr;
  for (std::size_t index = 0; index + 1 < words.size(); ++index) {
    if (std::exchange(awaiting_value, nullptr) != nullptr) continue;
    const CLI::Option* option = command->get_option_no_throw(words[index]);
    if (option != nullptr && option->nonpositional() && takes_value(*option)) awaiting_value = option;
    for (const CLI::App* next : command->get_subcommands({})) {
      if (next->check_name(words[index])) command = next;
    }
  }

  const std::string typed = words.empty() ? "" : words.back();
  std::string lines;
  const auto offer = [&](const std::string& candidate, const std::string& description) {
    if (candidate.starts_with(typed)) lines += fmt::format("{}\t{}\n", candidate, description);
  };
  if (awaiting_value != nullptr) {
    for (const std::string& choice : choices_of(*awaiting_value)) offer(choice, "");
    return may_be_path(*awaiting_value) ? ":files\n" : lines;
  }
  const bool takes_paths = !command->get_options(&CLI::Option::get_positional).empty();
  if (typed.starts_with('-') || (!takes_paths && command->get_subcommands({}).empty())) {
    for (const CLI::Option* flag : command->get_options(&CLI::Option::nonpositional)) {
      offer(flag->get_name(), flag->get_description());
    }
    return lines;
  }
  for (const CLI::App* next : command->get_subcommands({})) offer(next->get_name(), next->get_description());
  return takes_paths ? lines + ":files\n" : lines;
}

inline std::string escape_roff(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const bool starts_request = (escaped.empty() || escaped.back() == '\n') && (character == '.' || character == '\'');
    if (starts_request) escaped += "\\&";
    escaped += character == '\\' ? "\\e" : character == '-' ? "\\-" : std::string(1, character);
  }
  return escaped;
}

inline std::string usage_of(const CLI::Option& option) {
  const char* dots = option.get_expected_max() > 1 ? "..." : "";
  if (option.get_positional()) return fmt::format("\\fI{}\\fR{}", escape_roff(option.get_name()), dots);
  const std::string letter = option.get_snames().empty() ? "" : "-" + option.get_snames()[0] + ", ";
  std::string flags = fmt::format("\\fB{}\\fR", escape_roff(letter + option.get_name()));
  if (!takes_value(option)) return flags;
  if (!choices_of(option).empty()) return flags + " " + escape_roff(join(choices_of(option), "|"));
  const std::string type = option.get_type_name();
  return fmt::format("{} \\fI{}\\fR{}", flags, escape_roff(type.substr(0, type.find(':'))), dots);
}

// A subcommand's --help goes without saying, and so does the footer that it inherits.
inline std::string describe_options(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  std::string text;
  for (const CLI::Option* option : command.get_options()) {
    if (parent != nullptr && option == command.get_help_ptr()) continue;
    text += fmt::format(".TP\n{}\n{}\n", usage_of(*option), escape_roff(option->get_description()));
  }
  if (parent != nullptr && parent->get_footer() == command.get_footer()) return text;
  return text + fmt::format(".PP\n{}\n", escape_roff(command.get_footer()));
}

inline std::string describe_commands(const CLI::App& parent, const std::string& path) {
  std::string text;
  for (const CLI::App* command : parent.get_subcommands({})) {
    const std::string words = path + " " + command->get_name();
    text += fmt::format(".SS {0}\n\\fB{0}\\fR", escape_roff(words));
    bool has_options = false;
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_required()) text += " " + usage_of(*option);
      has_options |= !option->get_required() && option != command->get_help_ptr();
    }
    text += fmt::format("{}{}\n.PP\n{}.\n", command->get_subcommands({}).empty() ? "" : " \\fICOMMAND\\fR",
                        has_options ? " [\\fIOPTION\\fR]..." : "", escape_roff(command->get_description()));
    text += describe_options(*command) + describe_commands(*command, words);
  }
  return text;
}

// In roff, for section 1.
inline std::string manual_page(const CLI::App& program) {
  return fmt::format(R"(.TH TUTTI 1 "" "Tutti {}"
.nh
.ad l
.SH NAME
tutti \- train neural networks on HDF5 data over MPI
.SH SYNOPSIS
[\fBmpirun \-n\fR \fIN\fR] \fBtutti\fR \fICOMMAND\fR [\fIARGUMENT\fR]...
.SH DESCRIPTION
{}
{}.SH COMMANDS
{}.SH EXIT STATUS
.TP
0
Done.
.TP
2
Bad input: the run file, the data or a flag.
.TP
75
Interrupted, with a checkpoint. The same command resumes.
.TP
1
Any other failure.
.SH FILES
These lie under the prefix that holds bin/tutti.
.TP
.I share/doc/tutti
The manual, with the run file's keys, the layers and the environment variables. Start at README.md.
.TP
.I share/tutti/configs
Ready run files.
.TP
.I share/tutti/slurm
Scripts for sbatch.
.SH SEE ALSO
\fBtutti\-mpirun \-\-help\fR, \fBmpirun\fR(1), \fBsbatch\fR(1)
)",
                     TUTTI_VERSION, escape_roff(program.get_description()), describe_options(program),
                     describe_commands(program, program.get_name()));
}

// `tutti __complete WORD...` serves the scripts in launch/completion, and `tutti __manual` the build. Neither is for
// users.
inline bool is_query(int argc, char** argv) {
  return argc > 1 && (argv[1] == std::string_view("__complete") || argv[1] == std::string_view("__manual"));
}

inline std::string answer(const CLI::App& program, int argc, char** argv) {
  return argv[1] == std::string_view("__manual") ? manual_page(program) : completions(program, {argv + 2, argv + argc});
}

}  // namespace tutti::help
