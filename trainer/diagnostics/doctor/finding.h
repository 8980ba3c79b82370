#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tutti::doctor {

// How a trial can try a fix for itself.
enum class Remedy : std::uint8_t { none, setting, threads, binding, vector_level };

struct Finding {
  std::string check;
  std::optional<int> rank = std::nullopt;  // absent if all are meant
  std::string evidence;
  std::string fix;
  std::optional<double> gain = std::nullopt;  // the rise in samples a second, as a fraction
  double likely_gain = 0;                     // gives its place in the list if there is no estimate
  bool gain_is_measured = false;
  Remedy remedy = Remedy::none;
};

using Findings = std::vector<Finding>;

// A fix that changes one key of the run file is this, and then KEY=VALUE.
inline constexpr std::string_view kSetFlag = "--set ";

// A few lines, of which all but the first are indented.
std::string describe(const Finding& finding);

inline std::filesystem::path findings_file(const std::filesystem::path& output) { return output / "findings.json"; }

}  // namespace tutti::doctor
