#pragma once

#include "trainer/devices/open_device.h"
#include "trainer/doctor/measurements.h"
#include "trainer/loop/training_run.h"

namespace tutti::doctor {

// What is known of a planned run before it allocates, with this rank as the only one.
Measurements job_facts(const RunConfig& config, const OpenedDevice& opened, const TrainingRun& run);

// Whether the split will not fit in its cache on this node.
bool will_stream(const io::Split& split);

}  // namespace tutti::doctor
