#pragma once

#include "runtime/graph/graph.h"

namespace tutti::selftests {

// Uses the ops that only a model file has, in this precision. Its first tensor, a StepControl, is its only input.
Graph strided_case(DType dtype);

}  // namespace tutti::selftests
