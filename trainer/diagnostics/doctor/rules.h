#pragma once

#include "trainer/diagnostics/doctor/finding.h"
#include "trainer/diagnostics/doctor/measurements.h"

// Pure functions of the measurements.
namespace tutti::doctor {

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
