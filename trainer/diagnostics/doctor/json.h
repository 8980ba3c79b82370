#pragma once

#include <string>

#include "trainer/diagnostics/doctor/finding.h"
#include "trainer/diagnostics/doctor/measurements.h"

namespace tutti::doctor {

std::string to_json_text(const Findings& findings);

// A field that the text lacks keeps its default, so old recordings stay readable.
std::string to_json_text(const Measurements& measurements);
Measurements measurements_from(const std::string& text);

}  // namespace tutti::doctor
