#pragma once

#include <nlohmann/json.hpp>

#include "trainer/diagnostics/report/reported_run.h"

// The parts of a page's data that a report and a comparison share.
namespace tutti::page {

using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

inline constexpr std::size_t kLongestName = 200;
inline constexpr std::size_t kLongestText = 4000;

std::string shortened(const std::string& text, std::size_t most = kLongestName);

// More digits would only make the page larger.
double rounded(double value, int digits = 6);

// The fields that have the right type, so that the scripts need not doubt them.
Json fields_of(const Json& source, Keys texts, Keys numbers);

// A point is [first iteration, last iteration, mean], and then the extremes if they differ.
Json curves_of(const RunHistory& history);

// A run's name, its status, and how it stands by the yardstick.
Json outline_of(const ReportedRun& run, const Yardstick& yardstick);

// With the time at which it was made.
std::string for_script_element(Json data);

}  // namespace tutti::page
