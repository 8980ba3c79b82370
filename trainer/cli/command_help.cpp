#include "trainer/cli/command_help.h"

#include <algorithm>
#include <string_view>

#include "runtime/base/text.h"

namespace tutti {
namespace {

template <class Item>
const Item* find_named(const std::vector<Item>& items, std::vector<std::string> Item::*names, const std::string& name) {
  for (const Item& item : items) {
    if (std::ranges::count(item.*names, name) > 0) return &item;
  }
  return nullptr;
}

std::string escape_roff(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    const bool starts_request = (escaped.empty() || escaped.back() == '\n') && (character == '.' || character == '\'');
    if (starts_request) escaped += "\\&";
    escaped += character == '\\' ? "\\e" : character == '-' ? "\\-" : std::string(1, character);
  }
  return escaped;
}

std::string usage_of(const ArgumentHelp& argument) {
  std::vector<std::string> words;
  if (!argument.flags.empty()) words.push_back(fmt::format("\\fB{}\\fR", escape_roff(join(argument.flags))));
  if (!argument.choices.empty()) {
    words.push_back(escape_roff(join(argument.choices, "|")));
  } else if (!argument.value.empty()) {
    words.push_back(fmt::format("\\fI{}\\fR{}", escape_roff(argument.value), argument.repeats ? "..." : ""));
  }
  return join(words, " ");
}

std::string describe_arguments(const CommandHelp& command, bool with_help) {
  std::string text;
  for (const ArgumentHelp& argument : command.arguments) {
    if (!with_help && std::ranges::count(argument.flags, "--help") > 0) continue;
    text += fmt::format(".TP\n{}\n{}\n", usage_of(argument), escape_roff(argument.description));
  }
  if (!command.footer.empty()) text += fmt::format(".PP\n{}\n", escape_roff(command.footer));
  return text;
}

std::string describe_commands(const CommandHelp& parent, const std::string& path) {
  std::string text;
  for (const CommandHelp& command : parent.commands) {
    const std::string words = path + " " + command.names[0];
    text += fmt::format(".SS {0}\n\\fB{0}\\fR", escape_roff(words));
    bool has_options = false;
    for (const ArgumentHelp& argument : command.arguments) {
      if (argument.required) {
        text.append(" ").append(usage_of(argument));
      } else if (argument.flags.empty()) {
        text += fmt::format(" [{}]", usage_of(argument));
      } else if (std::ranges::count(argument.flags, "--help") == 0) {
        has_options = true;
      }
    }
    text += fmt::format("{}{}\n.PP\n{}.\n", command.commands.empty() ? "" : " \\fICOMMAND\\fR",
                        has_options ? " [\\fIOPTION\\fR]..." : "", escape_roff(command.description));
    text += describe_arguments(command, false) + describe_commands(command, words);
  }
  return text;
}

constexpr std::string_view kClosingSections = R"(.SH EXIT STATUS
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
)";

}  // namespace

std::string completions(const CommandHelp& program, const std::vector<std::string>& words) {
  const CommandHelp* command = &program;
  const ArgumentHelp* awaiting_value = nullptr;
  for (std::size_t index = 0; index + 1 < words.size(); ++index) {
    if (awaiting_value != nullptr) {
      awaiting_value = nullptr;
    } else if (const ArgumentHelp* option = find_named(command->arguments, &ArgumentHelp::flags, words[index])) {
      if (!option->value.empty()) awaiting_value = option;
    } else if (const CommandHelp* next = find_named(command->commands, &CommandHelp::names, words[index])) {
      command = next;
    }
  }

  const std::string typed = words.empty() ? "" : words.back();
  std::string lines;
  const auto offer = [&](const std::string& candidate, const std::string& description) {
    if (!candidate.starts_with(typed)) return;
    lines += fmt::format("{}\t{}\n", candidate, description.substr(0, description.find('\n')));
  };
  if (awaiting_value != nullptr) {
    for (const std::string& choice : awaiting_value->choices) offer(choice, "");
    return awaiting_value->may_be_path ? ":files\n" : lines;
  }
  const auto is_positional = [](const ArgumentHelp& argument) { return argument.flags.empty(); };
  const bool takes_paths = std::ranges::any_of(command->arguments, is_positional);
  if (typed.starts_with('-') || (!takes_paths && command->commands.empty())) {
    for (const ArgumentHelp& argument : command->arguments) {
      if (!is_positional(argument)) offer(argument.flags.back(), argument.description);
    }
    return lines;
  }
  for (const CommandHelp& next : command->commands) offer(next.names[0], next.description);
  return takes_paths ? lines + ":files\n" : lines;
}

std::string manual_page(const CommandHelp& program) {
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
{}{})",
                     TUTTI_VERSION, escape_roff(program.description), describe_arguments(program, true),
                     describe_commands(program, program.names[0]), kClosingSections);
}

}  // namespace tutti
