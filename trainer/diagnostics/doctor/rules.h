#pragma once

#include <optional>
#include <string_view>

#include "trainer/diagnostics/doctor/measurements.h"

// Findings, as pure functions of the measurements.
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

// The content of findings.json.
std::string to_json_text(const Findings& findings);

// The largest loss first.
Findings diagnose(const Measurements& m);

// Whether the run went on for long enough to judge it by its times.
bool is_timed(const Measurements& m);

// That the job may use on the rank's host.
int usable_cores(const RankMeasurements& rank);

// The threads that would keep the rank's part of its cores busy, and no more.
int fitting_threads(const Measurements& m, int rank);

// The least rise in speed that makes a larger batch worth a finding.
double batch_gain_needed(const Measurements& m);

// What averaging costs an iteration even when no rank is late.
double transfer_seconds(const Measurements& m);

}  // namespace tutti::doctor
