#pragma once

#include "trainer/diagnostics/doctor/measurements.h"
#include "trainer/run/open_device.h"
#include "trainer/run/session.h"

namespace tutti::doctor {

// What is known of a planned run before it allocates, with this rank as the only one.
Measurements job_facts(const OpenedDevice& opened, const Session& run);

// Whether the split will not fit in its cache on this node.
bool will_stream(const io::Split& split);

}  // namespace tutti::doctor
