#pragma once

#include "trainer/diagnostics/doctor/trial.h"

namespace tutti::doctor {

// Collective. Tries the findings' fixes and larger batches, as far as the time allows, and adds their speeds.
void experiment(Trial& trial, Measurements& m);

}  // namespace tutti::doctor
