#pragma once

#include "trainer/compile/resolved_run.h"
#include "trainer/run/imported_files.h"
#include "trainer/run/run_data.h"

namespace tutti {

// What run.yaml holds: the run file with all that it left to the data and the machine, so that it repeats the run.
// The data must have been prepared. `conventions` is YAML, or empty.
Value resolved_document(const ResolvedRun& run, const RunData& data, const ImportSummaries& imports,
                        const std::string& conventions);

}  // namespace tutti
