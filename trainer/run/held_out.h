#pragma once

#include <string>
#include <vector>

#include "trainer/run/run_data.h"

namespace tutti {

// Rejects surveyed data whose validation samples are also trained on, under whatever name. If a checkpoint's run file
// is given and validated in the same way, that is only noted, so that the run can go on.
void check_held_out(const RunSpec& spec, const DataSources& sources, const std::string& resumed_run_file,
                    std::vector<std::string>& notes);

}  // namespace tutti
