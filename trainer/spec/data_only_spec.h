#pragma once

#include "trainer/spec/run_spec.h"

namespace tutti {

// A run file's seed, precision and data. With `takes_model`, also its model and losses, if it has them.
RunSpec read_data_only_spec(const std::string& path, const std::vector<std::string>& overrides, bool takes_model);

}  // namespace tutti
