#pragma once

#include "runtime/graph/graph.h"

namespace tutti::selftests {

// Products in fp32 that are large enough for a CPU's bf16 units. Its first tensor, a StepControl, is its only input.
Graph rounded_case();

}  // namespace tutti::selftests
