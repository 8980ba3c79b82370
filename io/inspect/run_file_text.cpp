#include "io/inspect/run_file_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/files/unicode.h"

namespace tutti::io {

std::string as_yaml(std::string_view text) {
  const auto is_letter = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '/' || c == '_';
  };
  const auto is_harmless = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '.' || c == '-'; };
  constexpr std::array kKeywords{"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  if (!text.empty() && is_letter(text[0]) && std::ranges::all_of(text, is_harmless) &&
      std::ranges::count(kKeywords, lower_case(text)) == 0) {
    return std::string(text);
  }
  std::string escaped;
  for (const char c : text) escaped += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return fmt::format("\"{}\"", printable(escaped));
}

std::string pattern_of(const std::filesystem::path& path) {
  // A shell completes a store's name with a slash.
  if (!path.has_filename() && path.has_relative_path()) return pattern_of(path.parent_path());
  return std::filesystem::path(glob_of(path.parent_path().string())) /
         (glob_of(path.stem().string(), "*") + glob_of(path.extension().string()));
}

std::string group_keys(const DatasetEntry& dataset) {
  if (dataset.groups == 0) return {};
  return "  samples: groups\n" + (dataset.groups_glob == "*" ? "" : "  groups: " + as_yaml(dataset.groups_glob) + "\n");
}

std::int64_t batch_size_for(std::int64_t values_in_sample) {
  return values_in_sample > 1 << 20 ? 4 : values_in_sample > 1 << 15 ? 32 : 128;
}

bool may_lack_values(const VariableEntry& variable) {
  return variable.values.missing > 0 || variable.values.texts.contains("") ||
         (!variable.values.is_all && variable.packing.marks_missing());
}

}  // namespace tutti::io
