#pragma once

// CLI11 is slow to compile, so this is a header, and only main.cpp includes it.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <string_view>

#include "trainer/cli/command_help.h"

namespace tutti {

// `tutti __complete WORD...` serves the scripts in launch/completion, and `tutti __manual` the build. Neither is for
// users.
inline bool is_help_query(int argc, char** argv) {
  return argc > 1 && (argv[1] == std::string_view("__complete") || argv[1] == std::string_view("__manual"));
}

inline ArgumentHelp describe_argument(const CLI::Option& option) {
  ArgumentHelp argument;
  for (const std::string& name : option.get_snames()) argument.flags.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) argument.flags.push_back("--" + name);
  argument.description = option.get_description();
  argument.required = option.get_required();
  if (option.get_items_expected_max() == 0) return argument;

  // Such as "FILE", "point|comma", "TEXT:{auto,cpu}" or "INT:INT in [1 - 8]".
  const std::string type = option.get_type_name();
  argument.value = option.nonpositional() ? type.substr(0, type.find(':')) : option.get_name();
  if (argument.value.empty()) argument.value = "TEXT";
  argument.repeats = option.get_expected_max() > 1;
  if (const std::size_t set = type.find(":{"); set != std::string::npos) {
    argument.choices = CLI::detail::split(type.substr(set + 2, type.find('}') - set - 2), ',');
  } else if (argument.value.find('|') != std::string::npos) {
    argument.choices = CLI::detail::split(argument.value, '|');
  } else {
    for (const char* word : {"FILE", "DIR", "FOLDER", "PATH", "TEXT"}) {
      argument.may_be_path |= type.find(word) != std::string::npos;
    }
  }
  return argument;
}

inline CommandHelp describe_command(const CLI::App& app) {
  CommandHelp command{app.get_aliases(), app.get_description(), app.get_footer(), {}, {}};
  command.names.insert(command.names.begin(), app.get_name());
  // A subcommand inherits its parent's footer.
  if (app.get_parent() != nullptr && app.get_parent()->get_footer() == command.footer) command.footer.clear();
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_group().empty()) command.arguments.push_back(describe_argument(*option));
  }
  for (const CLI::App* next : app.get_subcommands({})) {
    if (!next->get_group().empty()) command.commands.push_back(describe_command(*next));
  }
  return command;
}

inline void answer_help_query(const CLI::App& app, int argc, char** argv) {
  const CommandHelp program = describe_command(app);
  const bool manual = argv[1] == std::string_view("__manual");
  std::fputs((manual ? manual_page(program) : completions(program, {argv + 2, argv + argc})).c_str(), stdout);
}

}  // namespace tutti
