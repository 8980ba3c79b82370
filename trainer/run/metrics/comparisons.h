#pragma once

#include "trainer/compile/resolved_run.h"
#include "trainer/run/run_data.h"

namespace tutti {

// Finds each metric's output and fields, once the run has its model and its fields. `inputs` are those of that model.
// Rejects a metric that does not suit them.
void resolve_metrics(ResolvedRun& run, const RunData& data, std::vector<Model::Input> inputs);

}  // namespace tutti
